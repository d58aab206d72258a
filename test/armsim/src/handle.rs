//! The typed way for a test to watch and steer the simulator.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinSet;

use crate::{
    App, DeploymentHold, Effect, Fault, FaultId, FaultStatus, Identity, Image, OperationRecord, PowerState, Priority,
    RequestRecord, Settings, Stock, StockLimit, VmEvent, WriteRecord, compute::Failing, error::ArmError,
    message::Request, network, references::part, route::id_prefix, world::World,
};

/// A running simulator. Clones share it.
#[derive(Clone)]
pub struct ArmSim {
    pub(crate) url: String,
    pub(crate) proxy_url: String,
    pub(crate) ca_pem: String,
    pub(crate) world: Arc<Mutex<World>>,
    /// Absent from the server's own clone, which would otherwise keep it alive for ever.
    pub(crate) _tasks: Option<Arc<JoinSet<()>>>,
}

impl ArmSim {
    /// The origin of ARM, Entra ID and the managed-identity endpoint, with no final slash.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// For `HTTPS_PROXY`. Through it, Azure's own host names lead here.
    pub fn proxy_url(&self) -> &str {
        &self.proxy_url
    }

    pub fn ca_pem(&self) -> &str {
        &self.ca_pem
    }

    pub fn requests(&self) -> Vec<RequestRecord> {
        self.world.lock().journal.requests.clone()
    }

    pub fn writes(&self) -> Vec<WriteRecord> {
        self.world.lock().journal.writes.clone()
    }

    pub fn operations(&self) -> Vec<OperationRecord> {
        self.world.lock().journal.operations.clone()
    }

    pub fn vm_events(&self) -> Vec<VmEvent> {
        self.world.lock().journal.vm_events.clone()
    }

    /// Every group, resource, deployment, subnet, peering, NAT rule, instance and role assignment, as a GET shows it.
    pub fn resources(&self) -> Vec<Value> {
        let world = self.world.lock();
        let with_children = |body: Value| {
            let children = network::addressable_children(&body);
            std::iter::once(body).chain(children)
        };
        let resources = world.all().map(|resource| world.render(resource, false)).flat_map(with_children);
        resources.chain(world.roles.all().cloned()).collect()
    }

    /// One resource or child, by resource ID or provider ID. A VM comes with its instance view.
    pub fn resource(&self, id: &str) -> Option<Value> {
        let (world, id) = (self.world.lock(), id.trim_start_matches("azure://"));
        if let Some(assignment) = world.roles.all().find(|assignment| part(assignment, id).is_some()) {
            return Some(assignment.clone());
        }
        let owner = world.get(id).or_else(|| world.get(id_prefix(id, 8)))?;
        part(&world.render(owner, true), id).cloned()
    }

    /// A deployment counts as one, beside the operations that it starts, until the last of those has ended.
    pub fn operations_in_progress(&self) -> usize {
        let world = self.world.lock();
        world.operations.in_progress() + world.deployments.in_progress()
    }

    /// Makes every polling URL given out so far answer 404. The work itself goes on.
    pub fn forget_operations(&self) {
        let mut world = self.world.lock();
        world.operations.forget();
        world.deployments.forget();
    }

    pub fn hold_deployments(&self, hold: DeploymentHold) {
        self.world.lock().deployments.holds.push(hold);
    }

    /// Stops deployments before they start a resource of this type, such as `Microsoft.Compute/virtualMachines`.
    pub fn hold_deployments_before(&self, resource_type: &str) {
        self.hold_deployments(DeploymentHold { resource_type: resource_type.into(), in_flight: false });
    }

    /// Lets deployments start a resource of this type, but keeps it from appearing. A cancel does not stop it.
    pub fn hold_deployments_in_flight(&self, resource_type: &str) {
        self.hold_deployments(DeploymentHold { resource_type: resource_type.into(), in_flight: true });
    }

    /// The IDs of the resources that deployments have reached, and that a hold keeps back.
    pub fn held_resources(&self) -> Vec<String> {
        self.world.lock().deployments.held()
    }

    /// Ends all holds on deployments.
    pub fn release_deployments(&self) {
        self.world.lock().deployments.holds.clear();
    }

    /// Drops the record of a deployment that has ended. Its resources stay.
    pub fn prune_deployment(&self, id: &str) -> Result<()> {
        self.world.lock().prune_deployment(id).map_err(describe)
    }

    pub fn settings(&self) -> Settings {
        self.world.lock().settings.clone()
    }

    pub fn configure(&self, change: impl FnOnce(&mut Settings)) {
        change(&mut self.world.lock().settings);
    }

    pub fn add_fault(&self, fault: Fault) -> FaultId {
        let (mut world, effect) = (self.world.lock(), fault.effect.clone());
        let id = world.faults.add(fault);
        if let Effect::Lag { ms } = effect {
            world.begin_history(id, ms.map(Duration::from_millis));
        }
        id
    }

    /// Lets `decide` choose an error or a damaged reply for each ARM request.
    pub fn intercept(&self, decide: impl Fn(&Self, &Request) -> Option<Effect> + Send + Sync + 'static) {
        let addresses = (self.url.clone(), self.proxy_url.clone(), self.ca_pem.clone());
        let world = Arc::downgrade(&self.world);
        self.world.lock().interceptor = Some(Arc::new(move |request| {
            let (url, proxy_url, ca_pem) = addresses.clone();
            let sim = Self { url, proxy_url, ca_pem, world: world.upgrade()?, _tasks: None };
            decide(&sim, request)
        }));
    }

    /// The effects that were chosen so and then carried out, each with its request's method.
    pub fn intercepted(&self) -> Vec<(String, Effect)> {
        self.world.lock().journal.intercepted.clone()
    }

    /// Leaves `left` requests in each bucket of this policy that has been used, as if another client took the rest.
    pub fn drain_buckets(&self, policy: &str, left: u32) {
        self.world.lock().throttle.drain(policy, left);
    }

    /// How many requests each throttling policy has refused.
    pub fn throttled(&self) -> BTreeMap<String, u64> {
        self.world.lock().throttle.refused.clone()
    }

    pub fn faults(&self) -> Vec<FaultStatus> {
        self.world.lock().faults.all().to_vec()
    }

    pub fn fired(&self, id: FaultId) -> u64 {
        self.faults().iter().find(|status| status.id == id).map_or(0, |status| status.fired)
    }

    /// Ends a fault, and releases the operations that it holds.
    pub fn clear_fault(&self, id: FaultId) {
        self.world.lock().faults.clear(|other| other == id);
    }

    pub fn clear_faults(&self) {
        self.world.lock().faults.clear(|_| true);
    }

    /// The limits, each with what is left of it.
    pub fn stock(&self) -> Vec<StockLimit> {
        self.world.lock().stock.clone()
    }

    /// Replaces all limits. A size with none never runs out.
    pub fn set_stock_limits(&self, limits: Vec<StockLimit>) {
        self.world.lock().stock = limits;
    }

    /// The short form of [`Self::set_stock_limits`].
    pub fn set_stock(&self, stock: Vec<Stock>) {
        self.set_stock_limits(stock.into_iter().map(Into::into).collect());
    }

    /// The vCPU limits that were set, by quota name.
    pub fn quotas(&self) -> BTreeMap<String, u64> {
        self.world.lock().quotas.clone()
    }

    /// Limits the vCPUs of `cores`, `lowPriorityCores` or a family such as `standardDSv3Family`.
    pub fn set_quota(&self, name: &str, limit: u64) -> Result<()> {
        self.world.lock().set_quota(name, limit).map_err(describe)
    }

    pub fn clear_quotas(&self) {
        self.world.lock().quotas.clear();
    }

    /// Sets a size's hourly Linux price in US dollars, in every location. `None` leaves it without one.
    pub fn set_price(&self, size: &str, priority: Priority, hourly: impl Into<Option<f64>>) {
        self.world.lock().prices.set(size, priority, hourly.into());
    }

    /// How many requests the Retail Prices API has had. Each page is one.
    pub fn price_requests(&self) -> u64 {
        self.world.lock().prices.requests
    }

    /// Evicts a Spot VM or instance as its eviction policy says. Takes a resource ID or a provider ID.
    pub fn evict_vm(&self, id: &str) -> Result<()> {
        self.world.lock().take_vm(id, true).map_err(describe)
    }

    /// Makes any VM or instance disappear at once. Takes a resource ID or a provider ID.
    pub fn remove_vm(&self, id: &str) -> Result<()> {
        self.world.lock().take_vm(id, false).map_err(describe)
    }

    /// Evicts a Spot VM whose policy is `Delete`. It shows as `Deleting` for `time`, or until it is released.
    pub fn evict_vm_slowly(&self, id: &str, time: Option<Duration>) -> Result<()> {
        self.world.lock().evict_slowly(id, time).map_err(describe)
    }

    /// Ends every slow eviction.
    pub fn release_evictions(&self) {
        self.world.lock().release_evictions();
    }

    /// Changes the power of a VM that has booted. Its Node is ready only while it runs.
    pub fn set_power(&self, id: &str, state: PowerState) -> Result<()> {
        self.world.lock().set_power(id, state).map_err(describe)
    }

    /// Marks a VM `Failed` with this code, or `Succeeded` without one. Its power and its Node stay as they are.
    pub fn set_provisioning_failed(&self, id: &str, code: Option<&str>) -> Result<()> {
        self.world.lock().set_provisioning_failed(id, code).map_err(describe)
    }

    /// Shows a VM as `Updating`, as when Azure works on it unasked, until [`Self::set_provisioning_failed`] ends that.
    pub fn set_updating(&self, id: &str) -> Result<()> {
        self.world.lock().set_updating(id).map_err(describe)
    }

    /// The next `count` new VMs fail late with this code, and never join. Replaces any earlier count.
    pub fn fail_next_vms(&self, count: u32, code: &str) {
        self.world.lock().mishaps.failing = Failing { count, code: code.into(), joins_after: None };
    }

    /// As [`Self::fail_next_vms`], but each VM joins `delay` after its failure, and stays `Failed`.
    pub fn fail_next_vms_but_join(&self, count: u32, code: &str, delay: Duration) {
        self.world.lock().mishaps.failing = Failing { count, code: code.into(), joins_after: Some(delay) };
    }

    /// Adds an app, or replaces the one with its client ID.
    pub fn register_app(&self, app: App) {
        self.world.lock().entra.register(app);
    }

    /// Lets a registered app sign in with the RSA key of the first certificate in `pem`, until the app is replaced.
    pub fn register_certificate(&self, client_id: &str, pem: &str) -> Result<()> {
        self.world.lock().entra.register_certificate(client_id, pem)
    }

    /// Counts by client ID.
    pub fn tokens_issued(&self) -> BTreeMap<String, u64> {
        self.world.lock().entra.issued.clone()
    }

    pub fn expire_tokens(&self) {
        self.world.lock().entra.expire_tokens();
    }

    /// A bearer token for ARM, with no sign-in.
    pub fn issue_token(&self, client_id: &str) -> String {
        let lifetime = self.settings().token_lifetime_seconds;
        self.world.lock().entra.issue(client_id, lifetime)
    }

    /// Creates a user-assigned identity, and its group if need be. Returns its resource ID.
    pub fn seed_identity(&self, identity: &Identity) -> String {
        self.world.lock().seed_identity(identity)
    }

    /// Creates an Application Gateway that has one backend pool and nothing else. Returns that pool's resource ID.
    pub fn seed_application_gateway(&self, group_id: &str, name: &str, location: &str) -> String {
        self.world.lock().seed_application_gateway(group_id, name, location)
    }

    pub fn images(&self) -> Vec<Image> {
        self.world.lock().images.all().to_vec()
    }

    /// Adds an image, or replaces the one of its name.
    pub fn seed_image(&self, image: Image) {
        self.world.lock().images.add(image);
    }

    /// Shows these volumes on a VM or instance, as after the disk driver has attached them.
    pub fn set_volumes(&self, id: &str, names: &[&str]) -> Result<()> {
        self.world.lock().set_volumes(id, names).map_err(describe)
    }

    /// Lets a client do only what a role with these `Actions` allows.
    pub fn limit_to_role(&self, client_id: &str, actions: &[String]) {
        self.world.lock().permissions.limit(client_id, actions);
    }

    /// Calls ARM as someone else would: checked like any request, but free of faults and kept out of the request logs.
    /// Returns the first reply's body; an operation that it starts runs on.
    pub fn outside(&self, method: &str, path_and_query: &str, body: Option<&Value>) -> Result<Value> {
        let mut request = Request::new(method, path_and_query, body.map(Value::to_string).unwrap_or_default().into());
        request.headers.insert("content-type".into(), "application/json".into());
        request.from_outside = true;
        self.world.lock().dispatch(&request).map(|reply| reply.body.unwrap_or_default()).map_err(describe)
    }

    /// Adds a tag to a resource or group, as someone else.
    pub fn add_tag(&self, id: &str, name: &str, value: &str) -> Result<()> {
        let path = format!("{id}/providers/Microsoft.Resources/tags/default?api-version=2021-04-01");
        let body = serde_json::json!({"operation": "Merge", "properties": {"tags": {name: value}}});
        self.outside("PATCH", &path, Some(&body)).map(drop)
    }
}

fn describe(error: ArmError) -> anyhow::Error {
    anyhow!("{} {}", error.status, error.to_json())
}
