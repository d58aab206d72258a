//! The controllers' metrics. Gauges are read from the caches at each scrape, so an object's series go with it.

mod cluster_passes;

use std::sync::LazyLock;
use std::time::Duration;

use capvmss_api::conditions::{self, reason};
use capvmss_api::schedule::Schedule;
use capvmss_api::{AzureMachinePool, Problems, keys};
use capvmss_planner::backoff::between;
use capvmss_planner::pool::Reason;
use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use prometheus::{
    HistogramVec, IntCounterVec, IntGaugeVec, Registry, Result, TextEncoder, register_histogram_vec,
    register_int_counter_vec, register_int_gauge_vec_with_registry,
};

pub use self::cluster_passes::ClusterPasses;
use crate::runtime::manager::Manager;
use crate::runtime::{ReconcileError, Reported};
use crate::{capi, scope};

const RESULTS: [&str; 7] = ["settled", "waiting", "paused", "refused", "repeated", "azure_error", "kubernetes_error"];

static RECONCILES: LazyLock<Result<IntCounterVec>> = LazyLock::new(|| {
    let help = "Passes over an object, by how they ended.";
    register_int_counter_vec!("capvmss_reconciles_total", help, &["kind", "result"])
});
static DURATIONS: LazyLock<Result<HistogramVec>> = LazyLock::new(|| {
    let (help, buckets) = ("How long those passes took.", vec![0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0]);
    register_histogram_vec!("capvmss_reconcile_duration_seconds", help, &["kind"], buckets)
});

static REPLACEMENTS: LazyLock<Result<IntCounterVec>> = LazyLock::new(|| {
    let help = "Instances that a pool has given up for another, by the reason.";
    let counter = register_int_counter_vec!("capvmss_replacements_total", help, &["reason"])?;
    // A series that starts at 1 shows no increase.
    Reason::replacements().for_each(|reason| counter.with_label_values(&[reason.name()]).reset());
    Ok(counter)
});

pub fn count_replacement(reason: Reason) {
    REPLACEMENTS.iter().for_each(|counter| counter.with_label_values(&[reason.name()]).inc());
}

fn result_of(error: Option<&ReconcileError>) -> &'static str {
    match error {
        None => "settled",
        Some(ReconcileError::Waiting { .. }) => "waiting",
        Some(ReconcileError::Paused(_)) => "paused",
        Some(ReconcileError::Refused(_)) => "refused",
        Some(ReconcileError::Stale(_) | ReconcileError::Requeue) => "repeated",
        Some(ReconcileError::Azure(_) | ReconcileError::AzureUntil { .. }) => "azure_error",
        Some(ReconcileError::Kubernetes(_)) => "kubernetes_error",
    }
}

pub fn count_pass(kind: &str, error: Option<&ReconcileError>, duration: Duration) {
    let result = result_of(error);
    if let (Ok(reconciles), Ok(durations)) = (&*RECONCILES, &*DURATIONS) {
        // The other results are raised by zero to create their series: one that starts at 1 shows no increase.
        RESULTS.iter().for_each(|each| reconciles.with_label_values(&[kind, each]).inc_by(u64::from(*each == result)));
        durations.with_label_values(&[kind]).observe(duration.as_secs_f64());
    }
}

/// All of the process's metrics, in Prometheus's text format.
pub fn render(manager: &Manager, is_leading: bool) -> Result<String> {
    let gauges = Gauges(Registry::new());
    gauges.add("capvmss_build_info", "Always 1.", &["version"])?.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
    gauges
        .add("capvmss_leader", "1 while this manager runs the controllers.", &[])?
        .with_label_values::<&str>(&[])
        .set(is_leading.into());
    if is_leading {
        LazyLock::force(&REPLACEMENTS);
        gauges.objects(manager)?;
        gauges.pools(manager)?;
        gauges.replacements(manager)?;
        gauges.blocks(manager)?;
        cluster_passes::register(&gauges.0)?;
    }
    TextEncoder::new().encode_to_string(&[gauges.0.gather(), prometheus::gather()].concat())
}

struct Gauges(Registry);

impl Gauges {
    fn add(&self, name: &str, help: &str, labels: &[&str]) -> Result<IntGaugeVec> {
        register_int_gauge_vec_with_registry!(name, help, labels, self.0)
    }

    fn objects(&self, manager: &Manager) -> Result<()> {
        let states = self.add(
            "capvmss_objects",
            "Objects by their Ready and Paused conditions.",
            &["cluster", "kind", "state"],
        )?;
        let help = "Long-running operations for which an object holds a resume token.";
        let operations = self.add("capvmss_azure_operations_running", help, &["kind"])?;
        let counter = ObjectCounter { manager, states, operations };
        counter.count::<capvmss_api::AzureCluster>(|status| status.long_running_operation_states.len());
        counter.count::<capvmss_api::AzureMachine>(|status| status.long_running_operation_states.len());
        counter.count::<AzureMachinePool>(|status| status.long_running_operation_states.len());
        Ok(())
    }

    fn pools(&self, manager: &Manager) -> Result<()> {
        let instances =
            self.add("capvmss_pool_instances", "The instances of each pool.", &["cluster", "pool", "state"])?;
        let (help, labels) = ("The list price of each pool's VMs for an hour.", &["cluster", "pool", "offerings"]);
        let cost =
            prometheus::register_gauge_vec_with_registry!("capvmss_pool_hourly_cost_dollars", help, labels, self.0)?;
        for pool in manager.pools.all().iter().filter(|pool| manager.options.selects(pool.as_ref())) {
            let (namespace, status) = (pool.namespace().unwrap_or_default(), pool.stored_status());
            let owner = capi::owner_name(pool.as_ref(), "MachinePool")
                .and_then(|name| manager.machine_pools.get(&namespace, name).ok().flatten());
            let [cluster, name] = labels_of(pool);
            if let Some(desired) = owner.and_then(|owner| owner.spec.replicas) {
                instances.with_label_values(&[cluster.as_str(), &name, "desired"]).set(desired.into());
            }
            let counts = [
                ("existing", status.replicas),
                ("available", status.available_replicas),
                ("up_to_date", status.up_to_date_replicas),
                ("on_fallback", status.fallback_replicas),
            ];
            let costs =
                status.cost.iter().flat_map(|it| [("actual", &it.hourly), ("first_choice", &it.first_choice_hourly)]);
            for (offerings, dollars) in costs {
                cost.with_label_values(&[cluster.as_str(), &name, offerings]).set(dollars.parse().unwrap_or(f64::NAN));
            }
            for (state, count) in counts {
                instances.with_label_values(&[cluster.as_str(), &name, state]).set(count.unwrap_or(0).into());
            }
        }
        Ok(())
    }

    fn replacements(&self, manager: &Manager) -> Result<()> {
        let help = "Instances that are due for a replacement, by what holds it back.";
        let held = self.add("capvmss_pool_held_instances", help, &["cluster", "pool", "hold"])?;
        let help = "How far the pool's oldest instance is past maxInstanceAge.";
        let overdue = self.add("capvmss_pool_overdue_seconds", help, &["cluster", "pool"])?;
        for pool in manager.pools.all().iter().filter(|pool| manager.options.selects(pool.as_ref())) {
            let [cluster, name] = labels_of(pool);
            let (namespace, label) = (pool.namespace().unwrap_or_default(), keys::label_value(&pool.name_any()));
            let members = manager.pool_machines.labelled(&namespace, &label).unwrap_or_default();
            let statuses = || members.iter().filter_map(|member| member.status.as_ref());
            for hold in statuses().filter_map(|it| Some(&it.replacement.as_ref()?.held_by)).filter(|it| !it.is_empty())
            {
                held.with_label_values(&[&cluster, &name, hold]).inc();
            }
            if let Some(limit) = Schedule::of(&pool.spec.strategy, &mut Problems::default()).max_instance_age {
                let age = statuses().filter_map(|it| it.created_at).map(|it| between(it, Timestamp::now())).max();
                let seconds = age.unwrap_or_default().saturating_sub(limit).as_secs();
                overdue.with_label_values(&[&cluster, &name]).set(seconds.cast_signed());
            }
        }
        Ok(())
    }

    fn blocks(&self, manager: &Manager) -> Result<()> {
        let help = "Groups of offerings that are avoided, by the error with which Azure refused one of them.";
        let blocked = self.add("capvmss_blocked_offerings", help, &["location", "code"])?;
        for region in manager.regions.all() {
            for cause in region.memory.lock().unavailable.causes(Timestamp::now()) {
                blocked.with_label_values(&[&region.location, &cause.code]).inc();
            }
        }
        Ok(())
    }
}

/// The value of the label `cluster`. An object that belongs to no Cluster yet gives only its namespace.
fn cluster_label(object: &impl Resource) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), scope::cluster_name(object).unwrap_or_default())
}

/// The values of the labels `cluster` and `pool`.
fn labels_of(pool: &AzureMachinePool) -> [String; 2] {
    [cluster_label(pool), format!("{}/{}", pool.namespace().unwrap_or_default(), pool.name_any())]
}

struct ObjectCounter<'a> {
    manager: &'a Manager,
    states: IntGaugeVec,
    operations: IntGaugeVec,
}

impl ObjectCounter<'_> {
    fn count<K: Reported>(&self, operations_of: fn(&K::Status) -> usize) {
        let kind = K::kind(&());
        let running = self.operations.with_label_values(&[&kind]);
        let is_handled =
            |object: &K| self.manager.options.selects(object) && !object.annotations().contains_key(keys::MANAGED_BY);
        for object in K::cache(self.manager).all().iter().filter(|object| is_handled(object)) {
            let cluster = cluster_label(object.as_ref());
            let [ready, not_ready, held, paused] = ["ready", "not_ready", "held", "paused"]
                .map(|state| self.states.with_label_values(&[cluster.as_str(), &kind, state]));
            let mut status = object.stored_status();
            running.add(operations_of(&status).try_into().unwrap_or(0));
            let all = K::conditions(&mut status);
            let holds = |type_| conditions::find(all, type_).is_some_and(|condition| condition.is_true());
            let is_held = conditions::find(all, conditions::READY)
                .is_some_and(|it| reason::CHOSEN_HOLDS.contains(&it.reason.as_str()));
            match (holds(conditions::PAUSED), holds(conditions::READY)) {
                (true, _) => paused.inc(),
                (false, true) => ready.inc(),
                (false, false) if is_held => held.inc(),
                (false, false) => not_ready.inc(),
            }
        }
    }
}
