//! Says which instances will be replaced, why, and what holds them.

use std::collections::BTreeMap;

use capvmss_api::conditions::{self, Condition, reason};
use capvmss_api::{PlannedReplacement, keys};
use jiff::Timestamp;

use super::disruption::{Repairs, age, returns};
use super::instance::Member;
use super::status::{describe_wait, names};
use super::{Hold, Input, Inventory, PendingEdit, Plan, Planner, Reason, Wait};
use crate::versions;

/// The replacement that an instance is due for, or else the next one that the clock will bring.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NextReplacement {
    pub reason: Reason,
    /// `None` unless the clock decides it.
    pub due: Option<Timestamp>,
    pub hold: Option<Hold>,
}

impl NextReplacement {
    pub(super) fn of(input: &Input, inventory: &Inventory, repairs: &Repairs, member: &Member) -> Option<Self> {
        let deadlines = age::deadlines(&input.spec.schedule, inventory, member);
        let present = |reason: Reason| {
            let due = deadlines.iter().find(|(_, other)| *other == reason).map(|(time, _)| *time);
            Self { reason, due, hold: member.hold }
        };
        let repair = repairs.timer(member).filter(|timer| repairs.awaits_repair(&input.spec, timer, input.now));
        let repair = repair.map(|timer| Self {
            reason: Reason::Unhealthy(timer.reason),
            due: repairs.time_of(&input.spec, member),
            hold: member.repair_hold(timer.reason, input.now),
        });
        let next = deadlines.iter().min_by_key(|(time, _)| *time).map(|(_, reason)| present(*reason));
        let return_ = returns::earliest(input, member).map(|due| Self { due: Some(due), ..present(Reason::Return) });
        let is_handed_over = input.spec.successor.as_ref().is_some_and(|it| it.is_available);
        let handover =
            is_handed_over.then(|| Self { hold: member.hold_on_handover(input), ..present(Reason::Superseded) });
        handover.or(member.replacement.map(present)).or(repair).or(member.due.map(present)).or(return_).or(next)
    }

    pub fn to_status(self) -> PlannedReplacement {
        let in_seconds = |time: Timestamp| Timestamp::from_second(time.as_second()).ok();
        PlannedReplacement {
            reason: self.reason.name().to_owned(),
            due: self.due.and_then(in_seconds),
            held_by: self.hold.map(Hold::name).unwrap_or_default().to_owned(),
            held_until: self.hold.and_then(Hold::until).and_then(in_seconds),
        }
    }
}

impl Planner<'_> {
    pub(super) fn report_next_replacements(&mut self) {
        let mut held: BTreeMap<(Hold, Reason), Vec<String>> = BTreeMap::new();
        for member in self.members.iter().filter(|member| member.is_staying()) {
            if let Some(Err(text)) = member.machine().and_then(|machine| machine.protected_until.clone()) {
                self.wait(Wait::UnreadableProtection { id: member.id.clone(), text });
            }
            // The end of a protection may let a scale-in go on.
            let deadlines = age::deadlines(&self.spec.schedule, self.inventory, member).into_iter().map(|it| it.0);
            let ends = [member.hold, member.protection(self.now)].into_iter().filter_map(|hold| hold?.until());
            deadlines.chain(ends).for_each(|time| self.replan_at(time));

            let repairs = &self.plan.memory.disruptions.repairs;
            let Some(next) = NextReplacement::of(self.input, self.inventory, repairs, member) else { continue };
            self.plan.next_replacements.insert(member.id.clone(), next);
            if let Some(hold) = next.hold {
                held.entry((hold, next.reason)).or_default().push(member.id.clone());
            }
        }
        self.plan.waits.extend(self.spec.pending_edits.iter().cloned().map(Wait::PendingEdit));
        held.retain(|(hold, _), _| self.spec.pending_edits.iter().all(|edit| edit.hold() != *hold));
        self.plan.waits.extend(held.into_iter().map(|((hold, reason), ids)| Wait::Held { hold, reason, ids }));
    }
}

impl Plan {
    /// The conditions about the pool's instances, by type. `None` removes one.
    pub fn conditions(&self, input: &Input, inventory: &Inventory) -> Vec<(&'static str, Option<Condition>)> {
        let own = [
            (conditions::UP_TO_DATE, Some(self.up_to_date_condition(input, inventory))),
            (conditions::KUBELET_VERSION_MATCHES, kubelet_condition(input)),
        ];
        [&own[..], &self.placement_conditions].concat()
    }

    fn up_to_date_condition(&self, input: &Input, inventory: &Inventory) -> Condition {
        let is_about_it = |wait: &&Wait| match wait {
            Wait::Held { reason, .. } => !matches!(reason, Reason::Unhealthy(_)),
            other => matches!(other, Wait::PendingEdit(_) | Wait::Stalled(_) | Wait::Outdated(_)),
        };
        let waits = self.waits.iter().filter(is_about_it).map(|wait| describe_wait(input, inventory, wait));
        // A scale set's instances count as outdated only once the set has the new model.
        let live = inventory.set.as_ref().and_then(|set| set.revision.as_deref());
        let lacks_model = live.zip(input.spec.revision()).is_some_and(|(live, wanted)| live != wanted);
        let awaits_model = lacks_model
            .then(|| (reason::ROLLING_OUT, "the latest edit has not been applied to the scale set yet".to_owned()));
        let (reasons, messages): (Vec<&str>, Vec<String>) = waits.chain(awaits_model).unzip();
        let reason = reasons.first().unwrap_or(&reason::UP_TO_DATE);
        Condition::new(conditions::UP_TO_DATE, reasons.is_empty(), reason, &messages.join("; "))
    }
}

/// The kubelet comes with the image, so a pinned image does not follow the MachinePool's version.
fn kubelet_condition(input: &Input) -> Option<Condition> {
    let model = input.spec.model()?;
    let new = input.objects.pool_machines.iter().filter(|(_, it)| it.revision.as_ref() == Some(&model.revision));
    let kubelets = new.filter_map(|(id, it)| Some((id.clone(), it.machine.as_ref()?.kubelet_version.as_str())));
    let (ids, found): (Vec<String>, Vec<&str>) =
        kubelets.filter(|(_, version)| versions::differ(version, &model.kubernetes_version)).unzip();
    let (found, wanted, names) = (found.first()?, &model.kubernetes_version, names(input, &ids));
    let message = format!(
        "the pool's version is {wanted}, and kubelet {found} runs on {names}; set spec.template.image to an image of \
        {wanted}, or remove it to get the default image"
    );
    Some(Condition::new(conditions::KUBELET_VERSION_MATCHES, false, reason::KUBELET_VERSION_MISMATCH, &message))
}

/// To follow "waits".
pub(super) fn describe_hold(input: &Input, hold: Hold) -> String {
    let (update, annotation) = ("spec.strategy.rollingUpdate", keys::PROTECT_UNTIL);
    match hold {
        Hold::ControlPlane => "until the control plane has the pool's version".to_owned(),
        Hold::BootstrapData => "until the bootstrap data includes the edit of the bootstrap config".to_owned(),
        Hold::Paused => format!("while {update}.paused is true"),
        Hold::Canary => {
            let count = input.spec.schedule.pause_after.unwrap_or_default();
            format!("because {update}.pauseAfter is {count}; raise or remove pauseAfter to go on")
        }
        Hold::Outage => "while most of the pool is down or cannot be reached".to_owned(),
        Hold::Window { until: Some(time) } => format!("until the maintenance window opens at {time:.0}"),
        Hold::Window { until: None } => "until spec.strategy.maintenance is corrected".to_owned(),
        Hold::Protected { until: Some(time) } => format!("until {time:.0} because of the annotation {annotation}"),
        Hold::Protected { until: None } => format!("because of the annotation {annotation}"),
        Hold::MachinePaused => format!("while the Machine has the annotation {}", keys::PAUSED),
        Hold::SkipRemediation => format!("while the Machine has the annotation {}", keys::SKIP_REMEDIATION),
    }
}

pub(super) fn describe_pending_edit(edit: &PendingEdit) -> String {
    let rename = "copy the config under a new name, and put that name into the MachinePool's bootstrap.configRef";
    match edit {
        PendingEdit::Version { skew, .. } => {
            format!("{skew}. Until then the rollout waits, and the pool scales and repairs with its earlier spec")
        }
        PendingEdit::Bootstrap { config, is_renewed: true } => format!(
            "the rollout waits until the bootstrap data has the edit of {config}; Cluster API rewrites the data when \
             it issues the next join token, about every 10 minutes, but only while the pool has as many Nodes as \
             replicas; to hurry that, or if Nodes do not join, delete the Secret bootstrap-token-<ID> of the \
             config's token from the workload cluster's kube-system namespace, or {rename}"
        ),
        PendingEdit::Bootstrap { config, is_renewed: false } => {
            format!(
                "{config} was edited, but its bootstrap provider does not rewrite the bootstrap data; to apply the \
                 edit, {rename}"
            )
        }
    }
}
