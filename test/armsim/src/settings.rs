//! Switches for speed, and for behaviour on which Azure varies or is undocumented.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

const LONGEST_WAIT: Duration = Duration::from_secs(86_400);

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    /// Multiplies provisioning times, throttling clocks and `Retry-After`; 1 is about as slow as Azure.
    pub time_scale: f64,
    /// How long Azure takes to make a VM, before `time_scale`.
    pub boot_seconds: u32,
    /// Delays each ARM reply, after the request has taken effect.
    pub latency_ms: u64,
    pub page_size: usize,
    /// Compute replies spell the resource group in upper case inside IDs.
    pub upper_case_groups: bool,
    pub shuffle_lists: bool,
    /// When set, a scale set shows its old capacity while instances are deleted, and for this long after.
    pub capacity_lag_ms: Option<u64>,
    pub instance_delete_raises_etag: bool,
    /// New instances take the lowest free ID.
    pub reuse_instance_ids: bool,
    /// One absent or deleting instance fails a whole batch delete; otherwise it is skipped.
    pub inactive_instance_fails_batch: bool,
    pub token_lifetime_seconds: u32,
    /// Flexible scale sets have the limit of 10 models too.
    pub flexible_model_limit: bool,
    /// How long a new principal is unknown to a role assignment that does not state its type.
    pub principal_lag_ms: u64,
    /// VMs whose image reference contains one of these run, but never become Nodes.
    pub never_join_images: Vec<String>,
    /// Added to a scale set after each write to it.
    pub policy_tags: BTreeMap<String, String>,
    /// The names of extensions that are added to a scale set's model in each write.
    pub policy_extensions: Vec<String>,
    /// Compute's replies have no ETag, as in a region that does not give them yet.
    pub compute_omits_etags: bool,
    /// The disks that are made with a VM get the tags that it has then.
    pub disks_inherit_tags: bool,
    /// A VM that joins a Flexible scale set with a profile counts in the set's capacity.
    pub attached_vms_count_in_capacity: bool,
    /// A forced delete of a VM by its own URL leaves its NICs, whatever their delete option.
    pub force_deletion_leaves_nics: bool,
    /// A failed deployment gives each cause as JSON inside a message.
    pub legacy_deployment_errors: bool,
    /// The PATCH of a scale set answers 202 with only `Location`.
    pub patch_answers_accepted: bool,
    /// An operation's URL answers 404 as soon as it has ended.
    pub operations_expire: bool,
    /// A preempted operation's status is `Failed`, and not `Canceled`.
    pub preempted_operations_fail: bool,
    /// A scale set's instances that got no capacity vanish, and do not stay as `Failed`.
    pub failed_allocation_rolls_back: bool,
    /// Deleting a Flexible set's VM by its own URL leaves the set's capacity.
    pub direct_delete_keeps_capacity: bool,
    /// A forced batch delete takes instances that are being deleted already.
    pub forced_delete_takes_deleting: bool,
    /// An empty list, `false` or the identity type `None` in the PUT of a scale set leaves the old value.
    pub empty_values_are_ignored: bool,
    /// A Linux computer name prefix may have 15 characters, and not 58.
    pub short_linux_prefix: bool,
    /// Entra ID refuses a client with 400, and not 401.
    pub sign_in_refusal_is_400: bool,
    /// A read of a Compute resource shows its extensions' `protectedSettings`.
    pub reads_show_protected_settings: bool,
    /// Cancelling a deployment stops what it has handed to a resource provider that has not begun on it.
    pub cancel_stops_work: bool,
    /// Enforces Azure's request buckets, and reports what is left in them.
    pub throttling: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            time_scale: 0.02,
            boot_seconds: 50,
            latency_ms: 0,
            page_size: 100,
            upper_case_groups: false,
            shuffle_lists: false,
            capacity_lag_ms: None,
            instance_delete_raises_etag: false,
            reuse_instance_ids: false,
            inactive_instance_fails_batch: true,
            token_lifetime_seconds: 3599,
            flexible_model_limit: false,
            principal_lag_ms: 0,
            never_join_images: vec![],
            policy_tags: BTreeMap::new(),
            policy_extensions: vec![],
            compute_omits_etags: false,
            disks_inherit_tags: false,
            attached_vms_count_in_capacity: true,
            force_deletion_leaves_nics: false,
            legacy_deployment_errors: false,
            patch_answers_accepted: false,
            operations_expire: false,
            preempted_operations_fail: false,
            failed_allocation_rolls_back: false,
            direct_delete_keeps_capacity: false,
            forced_delete_takes_deleting: false,
            empty_values_are_ignored: false,
            short_linux_prefix: false,
            sign_in_refusal_is_400: false,
            reads_show_protected_settings: false,
            cancel_stops_work: false,
            throttling: false,
        }
    }
}

impl Settings {
    /// Takes the other side on each point where Azure varies or is undocumented, but for `short_linux_prefix`,
    /// which refuses most pools.
    pub fn contrary() -> Self {
        Self {
            upper_case_groups: true,
            shuffle_lists: true,
            capacity_lag_ms: Some(1000),
            instance_delete_raises_etag: true,
            reuse_instance_ids: true,
            inactive_instance_fails_batch: false,
            flexible_model_limit: true,
            disks_inherit_tags: true,
            attached_vms_count_in_capacity: false,
            force_deletion_leaves_nics: true,
            legacy_deployment_errors: true,
            patch_answers_accepted: true,
            operations_expire: true,
            preempted_operations_fail: true,
            failed_allocation_rolls_back: true,
            direct_delete_keeps_capacity: true,
            forced_delete_takes_deleting: true,
            empty_values_are_ignored: true,
            sign_in_refusal_is_400: true,
            reads_show_protected_settings: true,
            cancel_stops_work: true,
            ..Self::default()
        }
    }

    pub(crate) fn scaled(&self, azure_seconds: u32) -> Duration {
        let seconds = f64::from(azure_seconds) * self.time_scale;
        Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(LONGEST_WAIT).min(LONGEST_WAIT)
    }

    pub(crate) fn retry_after(&self) -> u64 {
        self.scaled(10).as_secs().max(1)
    }
}
