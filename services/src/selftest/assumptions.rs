//! The questions about Azure that neither its documentation nor recorded traffic settles. docs/selftest.md lists them.

use futures::future::LocalBoxFuture;

use super::probes::{capacity, network, operations, set_models, set_writes, vms};
use super::{Lab, Vms};
use crate::arm::Error;

pub struct Assumption {
    /// For most, the simulator's setting that makes the answer yes.
    pub name: &'static str,
    pub question: &'static str,
    /// `None` where the provider behaves the same either way.
    pub doubt: Option<Doubt>,
    pub vms: Vms,
    pub probe: for<'a> fn(&'a Lab<'a>) -> LocalBoxFuture<'a, Finding>,
}

/// An answer that changes what users get.
#[derive(Clone, Copy)]
pub struct Doubt {
    pub answer: bool,
    pub consequence: &'static str,
    /// The provider's promises rest on the other answer.
    pub is_serious: bool,
}

/// Yes or no, or why the probe could not tell.
pub type Finding = Result<bool, Error>;

const fn limits(answer: bool, consequence: &'static str) -> Option<Doubt> {
    Some(Doubt { answer, consequence, is_serious: false })
}

const fn breaks(answer: bool, consequence: &'static str) -> Option<Doubt> {
    Some(Doubt { answer, consequence, is_serious: true })
}

pub const ASSUMPTIONS: [Assumption; 32] = [
    Assumption {
        name: "operationsExpire",
        question: "Is an operation forgotten as soon as it has ended?",
        doubt: limits(true, "A late failure is known only from the resource's state"),
        vms: Vms::Ordinary(1),
        probe: |lab| Box::pin(operations::expire(lab)),
    },
    Assumption {
        name: "preemptedOperationsFail",
        question: "Is a preempted operation Failed, and not Canceled?",
        doubt: None,
        vms: Vms::Ordinary(1),
        probe: |lab| Box::pin(operations::preempted_ones_fail(lab)),
    },
    Assumption {
        name: "cancelStopsWork",
        question: "Does cancelling a deployment stop the work that it has handed out?",
        doubt: None,
        vms: Vms::Ordinary(1),
        probe: |lab| Box::pin(operations::cancel_stops_work(lab)),
    },
    Assumption {
        name: "signInRefusalIs400",
        question: "Is a wrong secret refused with 400, and not 401?",
        doubt: None,
        vms: Vms::Ordinary(0),
        probe: |lab| Box::pin(operations::sign_in_refusal_is_400(lab)),
    },
    Assumption {
        name: "computeOmitsEtags",
        question: "Does a scale set lack an ETag?",
        doubt: breaks(true, "The pool says so, and its set is never changed"),
        vms: Vms::Ordinary(0),
        probe: |lab| Box::pin(set_writes::etags_are_omitted(lab)),
    },
    Assumption {
        name: "patchIgnoresIfMatch",
        question: "Does a scale set's PATCH ignore If-Match?",
        doubt: breaks(
            true,
            "A capacity that another writer raises between the provider's read and its write can be lowered again",
        ),
        vms: Vms::Ordinary(0),
        probe: |lab| Box::pin(set_writes::patch_ignores_if_match(lab)),
    },
    Assumption {
        name: "putIgnoresIfNoneMatch",
        question: "Does a PUT ignore If-None-Match?",
        doubt: limits(true, "A resource that someone makes between the provider's read and its write is overwritten"),
        vms: Vms::Ordinary(0),
        probe: |lab| Box::pin(set_writes::put_ignores_if_none_match(lab)),
    },
    Assumption {
        name: "patchNeedsWholeSku",
        question: "Does a PATCH need a whole sku?",
        doubt: None,
        vms: Vms::Ordinary(0),
        probe: |lab| Box::pin(set_writes::patch_needs_whole_sku(lab)),
    },
    Assumption {
        name: "flexibleNameLimit",
        question: "Is a Flexible set's name limited to 35 characters?",
        doubt: None,
        vms: Vms::Ordinary(0),
        probe: |lab| Box::pin(set_writes::flexible_name_is_limited(lab)),
    },
    Assumption {
        name: "instanceDeleteRaisesEtag",
        question: "Does deleting an instance change the set's ETag?",
        doubt: None,
        vms: Vms::Ordinary(1),
        probe: |lab| Box::pin(set_writes::instance_delete_raises_etag(lab)),
    },
    Assumption {
        name: "forcedDeleteTakesDeleting",
        question: "Can a running delete be forced?",
        doubt: limits(false, "An instance stays DeletionStuck until Azure finishes"),
        vms: Vms::Ordinary(1),
        probe: |lab| Box::pin(set_writes::running_delete_can_be_forced(lab)),
    },
    Assumption {
        name: "directDeleteKeepsCapacity",
        question: "Does deleting a Flexible VM by its own URL leave the capacity as it is?",
        doubt: None,
        vms: Vms::Ordinary(1),
        probe: |lab| Box::pin(set_writes::direct_delete_keeps_capacity(lab)),
    },
    Assumption {
        name: "attachedVmsCountInCapacity",
        question: "Does a VM that joins a Flexible set count in its capacity?",
        doubt: None,
        vms: Vms::Ordinary(1),
        probe: |lab| Box::pin(set_writes::attached_vms_count(lab)),
    },
    Assumption {
        name: "flexibleDeleteLowersCapacity",
        question: "Does deleting a Flexible set's instance through the set lower its capacity?",
        doubt: breaks(false, "Flexible pools without placement cannot be scaled in or rolled"),
        vms: Vms::Ordinary(1),
        probe: |lab| Box::pin(set_writes::flexible_delete_lowers_capacity(lab)),
    },
    Assumption {
        name: "flexibleSetTakesUpgrade",
        question: "Does a Flexible set take manualupgrade?",
        doubt: limits(false, "If such sets have the limit of ten models, a pool that reaches it cannot grow"),
        vms: Vms::Ordinary(1),
        probe: |lab| Box::pin(set_writes::flexible_set_takes_upgrade(lab)),
    },
    Assumption {
        name: "emptyValuesAreIgnored",
        question: "Does an empty list, false or the identity type None leave a set's old value?",
        doubt: breaks(true, "A rollout that removes such a setting ends, and new instances still have it"),
        vms: Vms::Ordinary(0),
        probe: |lab| Box::pin(set_models::empty_values_are_ignored(lab)),
    },
    Assumption {
        name: "setFeaturesAreFixed",
        question: "Are a set's secure boot and zone balance fixed for its life?",
        doubt: limits(true, "Ready quotes the refusal of such an edit, and the pool grows on its old model"),
        vms: Vms::Ordinary(0),
        probe: |lab| Box::pin(set_models::features_are_fixed(lab)),
    },
    Assumption {
        name: "setBootModeIsFixed",
        question: "Is a set's VM generation fixed for its life?",
        doubt: limits(true, "Ready quotes the refusal of such an edit, and the pool grows on its old model"),
        vms: Vms::Ordinary(0),
        probe: |lab| Box::pin(set_models::boot_mode_is_fixed(lab)),
    },
    Assumption {
        name: "trustedLaunchByDefault",
        question: "Is Trusted Launch the subscription's default?",
        doubt: None,
        vms: Vms::Ordinary(0),
        probe: |lab| Box::pin(set_models::trusted_launch_is_default(lab)),
    },
    Assumption {
        name: "upgradeDisturbsInstances",
        question: "Does manualupgrade detach an instance's volumes?",
        doubt: breaks(true, "At the limit of ten models, some instances lose their volumes"),
        vms: Vms::Ordinary(1),
        probe: |lab| Box::pin(set_models::upgrade_detaches_volumes(lab)),
    },
    Assumption {
        name: "flexibleModelLimit",
        question: "Do Flexible sets have the limit of ten models?",
        doubt: None,
        vms: Vms::Ordinary(10),
        probe: |lab| Box::pin(set_models::flexible_models_are_limited(lab)),
    },
    Assumption {
        name: "forceDeletionLeavesNics",
        question: "Does a forced delete leave a VM's NICs?",
        doubt: None,
        vms: Vms::Ordinary(1),
        probe: |lab| Box::pin(vms::forced_delete_leaves_nics(lab)),
    },
    Assumption {
        name: "galleriesOmitExactVersion",
        question: "Does a VM of a gallery's image hide its exact version?",
        doubt: limits(true, "Its status shows the version as latest"),
        vms: Vms::Ordinary(1),
        probe: |lab| Box::pin(vms::galleries_omit_exact_version(lab)),
    },
    Assumption {
        name: "flexibleVmsNeedOutbound",
        question: "Does a Flexible set's VM lack default outbound access?",
        doubt: limits(false, "The warning about outbound access is needless"),
        vms: Vms::Ordinary(1),
        probe: |lab| Box::pin(vms::flexible_ones_need_outbound(lab)),
    },
    Assumption {
        name: "isolatedSizesRefuseForce",
        question: "Does a VM of an isolated size refuse a forced delete?",
        doubt: None,
        vms: Vms::OneIsolated,
        probe: |lab| Box::pin(vms::isolated_ones_refuse_force(lab)),
    },
    Assumption {
        name: "failedAllocationRollsBack",
        question: "Do a set's instances vanish when their allocation fails?",
        doubt: None,
        vms: Vms::OneScarce,
        probe: |lab| Box::pin(capacity::failed_allocation_rolls_back(lab)),
    },
    Assumption {
        name: "failedVmNeverBoots",
        question: "Does a VM that got no capacity stay off?",
        doubt: breaks(false, "A VM that joins late can be deleted without a drain"),
        vms: Vms::OneScarce,
        probe: |lab| Box::pin(capacity::failed_vm_never_boots(lab)),
    },
    Assumption {
        name: "failedVmTakesPutAgain",
        question: "Does a VM whose creation failed take the same PUT again?",
        doubt: breaks(false, "An AzureMachine whose allocation has failed stays failed until it is replaced"),
        vms: Vms::OneScarce,
        probe: |lab| Box::pin(capacity::failed_vm_takes_put_again(lab)),
    },
    Assumption {
        name: "reservationsListTheirVms",
        question: "Does a capacity reservation group's instance view list its VMs?",
        doubt: breaks(false, "Pools overdraw their reservations without knowing it"),
        vms: Vms::Ordinary(1),
        probe: |lab| Box::pin(capacity::reservations_list_their_vms(lab)),
    },
    Assumption {
        name: "privateEndpointsAreFixed",
        question: "Is a private endpoint's connection fixed for its life?",
        doubt: limits(true, "Ready quotes the refusal of such an edit; give the endpoint a new name"),
        vms: Vms::Ordinary(0),
        probe: |lab| Box::pin(network::private_endpoints_are_fixed(lab)),
    },
    Assumption {
        name: "tagsApiTakesAllKinds",
        question: "Does the tags API work on private endpoints and deployments?",
        doubt: breaks(false, "An edit of additionalTags fails for those resources"),
        vms: Vms::Ordinary(1),
        probe: |lab| Box::pin(network::tags_api_takes_all_kinds(lab)),
    },
    Assumption {
        name: "bastionNeedsLargeSubnet",
        question: "Does a bastion host need a /26?",
        doubt: limits(true, "A smaller range of your own shows Azure's refusal"),
        vms: Vms::Ordinary(0),
        probe: |lab| Box::pin(network::bastion_needs_large_subnet(lab)),
    },
];
