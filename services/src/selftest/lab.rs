//! The resource group of a self-test, and the means to make things in it and to wait for them.

use std::time::{Duration, Instant};

use capvmss_api::size::VmSize;
use capvmss_api::{Image, NetworkInterface, VmSpec};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;

use super::TestEnvironment;
use super::network::{self, NODE_SUBNET};
use super::test_set::{SetKind, TestSet};
use crate::arm::{Arm, Class, Error, Method, Poll, Request, Resource, ResourceId, ResumeToken, State};
use crate::compute::{BootstrapData, NodeProfile};
use crate::graph::{Finished, Waiting};
use crate::machine::{MachineResources, MachineRole};
use crate::ownership::Proof;
use crate::reconciler::{BUSY_INTERVAL, Operations, Progress, Reconciler, Service, tagged_body};
use crate::resources::groups::Group;
use crate::{ResourceScope, login};

/// The `serviceName` of the writes that a probe sends and follows by itself.
const PROBE: &str = "probe";
const NIC_IS_RESERVED: &str = "NicReservedForAnotherVm";
const PAUSE: Duration = Duration::from_secs(1);
/// A passing fault is tried again this often, as the controllers would do on later passes.
const MAX_RETRIES: u32 = 5;
/// A change that has not shown after so many polling intervals is taken not to come.
const PATIENCE_IN_POLLS: u32 = 5;

pub struct Lab<'a> {
    pub environment: &'a TestEnvironment<'a>,
    pub(super) arm: Arm,
    pub(super) scope: ResourceScope,
    operations: Operations,
    ssh_key: String,
    /// The longest that Azure has asked us to wait between polls, which says how slow it is.
    slowest_poll: Mutex<Duration>,
    /// What [`Self::tidy`] is to delete.
    sets: Mutex<Vec<(String, SetKind)>>,
    machines: Mutex<Vec<MachineResources>>,
}

/// A write that Azure has accepted.
pub(super) struct Started {
    id: ResourceId,
    api_version: &'static str,
    /// `None` if it was complete at once.
    pub token: Option<ResumeToken>,
}

impl<'a> Lab<'a> {
    /// Writes nothing yet.
    pub fn new(environment: &'a TestEnvironment<'a>, arm: Arm) -> Result<Self, Error> {
        Ok(Self {
            environment,
            arm,
            scope: environment.scope(),
            operations: Operations::default(),
            // Nobody has the private half.
            ssh_key: login::generate_public_key()?,
            slowest_poll: Mutex::new(PAUSE),
            sets: Mutex::default(),
            machines: Mutex::default(),
        })
    }

    pub async fn make_group(&self) -> Result<(), Error> {
        self.scope.tags.check_owner(&self.make(&self.group()).await?)
    }

    pub async fn make_network(&self) -> Result<(), Error> {
        network::make(self).await
    }

    /// Deletes the group with all that it holds, if its tags show that this run made it.
    pub async fn delete_group(&self) -> Result<(), Error> {
        self.operations.clear();
        let delete = async || match self.group().delete(&self.reconciler()).await {
            Err(error) if error.code == NIC_IS_RESERVED => Ok(Progress::Pending { retry_after: BUSY_INTERVAL }),
            outcome => outcome,
        };
        self.finish(delete).await
    }

    /// Deletes the VMs and scale sets made so far, so that they use neither money nor quota during the next check.
    pub async fn tidy(&self) -> Result<(), Error> {
        self.operations.clear();
        let (machines, sets) = (std::mem::take(&mut *self.machines.lock()), std::mem::take(&mut *self.sets.lock()));
        let mut outcomes = Vec::new();
        for machine in &machines {
            outcomes.push(self.delete_machine(machine).await);
        }
        for (name, kind) in sets {
            outcomes.push(TestSet::new(self, name, kind).delete().await);
        }
        outcomes.into_iter().collect()
    }

    fn group(&self) -> Group<'_> {
        Group { scope: &self.scope, id: self.scope.group.clone() }
    }

    pub(super) fn reconciler(&self) -> Reconciler<'_> {
        Reconciler { arm: &self.arm, operations: &self.operations, now: Timestamp::now() }
    }

    pub(super) fn profile(&self, size: &VmSize, image: Image) -> NodeProfile {
        let mut vm = VmSpec {
            vm_size: size.name.clone(),
            image: Some(image),
            ssh_public_key: self.ssh_key.clone(),
            network_interfaces: vec![NetworkInterface {
                subnet_name: NODE_SUBNET.to_owned(),
                accelerated_networking: Some(size.accelerated_networking),
                private_ip_configs: Some(1),
            }],
            ..VmSpec::default()
        };
        (vm.os_disk.os_type, vm.os_disk.caching_type) = ("Linux".to_owned(), Some(capvmss_api::Caching::None));
        vm.diagnostics.get_or_insert_default().boot.get_or_insert_default();
        NodeProfile::new(vm, network::vnet(self))
    }

    /// Describes a scale set, which does not exist yet.
    pub(super) fn set(&'a self, name: &str, kind: SetKind) -> TestSet<'a> {
        self.sets.lock().push((name.to_owned(), kind));
        TestSet::new(self, name.to_owned(), kind)
    }

    /// Describes a VM, which does not exist yet.
    pub(super) fn machine(&self, name: &str, role: MachineRole) -> MachineResources {
        let profile = self.profile(&self.environment.size, self.environment.image.clone());
        let machine = MachineResources::new(self.scope.clone(), name.to_owned(), role, profile);
        self.machines.lock().push(machine.clone());
        machine
    }

    pub(super) async fn make_machine(&self, machine: &MachineResources) -> Result<(), Error> {
        let bootstrap = boot_data(0)?;
        let (graph, mut finished) = (machine.graph(Some(&bootstrap)), Finished::new());
        self.drive(async || graph.reconcile(&self.reconciler(), &mut finished).await).await
    }

    pub(super) async fn make_nics(&self, machine: &MachineResources) -> Result<(), Error> {
        for interface in machine.interfaces() {
            self.make(&interface).await?;
        }
        Ok(())
    }

    pub(super) async fn delete_machine(&self, machine: &MachineResources) -> Result<(), Error> {
        let (graph, mut finished) = (machine.removal(machine.vm(None).disk_names()), Finished::new());
        self.drive(async || match graph.delete(&self.reconciler(), &mut finished).await {
            // Azure keeps the NIC of a VM that it has refused for three minutes. It is free, and goes with the group.
            Err(error) if error.code == NIC_IS_RESERVED => Ok(None),
            outcome => outcome,
        })
        .await
    }

    pub(super) async fn make(&self, service: &impl Service) -> Result<Resource, Error> {
        self.finish(async || service.reconcile(&self.reconciler()).await).await
    }

    pub(super) async fn remove(&self, service: &impl Service) -> Result<(), Error> {
        self.finish(async || service.delete(&self.reconciler()).await).await
    }

    /// Repeats a pass for as long as it asks for a wait.
    pub(super) async fn drive(
        &self,
        mut pass: impl AsyncFnMut() -> Result<Option<Waiting>, Error>,
    ) -> Result<(), Error> {
        let pending = |Waiting { retry_after, .. }| Progress::Pending { retry_after };
        self.finish(async || Ok(pass().await?.map_or(Progress::Done(()), pending))).await
    }

    /// Repeats a pass until it is done, as a controller would.
    pub(super) async fn finish<T>(
        &self,
        mut pass: impl AsyncFnMut() -> Result<Progress<T>, Error>,
    ) -> Result<T, Error> {
        let (deadline, mut retries) = (self.arm.operation_deadline(Timestamp::now()), 0);
        while Timestamp::now() < deadline {
            let wait = match pass().await {
                Ok(Progress::Done(value)) => return Ok(value),
                Ok(Progress::Pending { retry_after }) => retry_after,
                Err(error) if is_passing(&error) && retries < MAX_RETRIES => {
                    retries += 1;
                    error.retry_after.unwrap_or(self.poll_interval() * retries)
                }
                Err(error) => return Err(error),
            };
            tokio::time::sleep(wait).await;
        }
        Err(Error::new(Class::Transient, "Timeout", "Azure has not finished in time"))
    }

    /// Whether something comes true within the time that Azure may need to show a change.
    pub(super) async fn comes_true(&self, mut test: impl AsyncFnMut() -> Result<bool, Error>) -> Result<bool, Error> {
        let started = Instant::now();
        while !test().await? {
            if started.elapsed() > self.poll_interval() * PATIENCE_IN_POLLS {
                return Ok(false);
            }
            tokio::time::sleep(self.poll_interval()).await;
        }
        Ok(true)
    }

    pub(super) fn poll_interval(&self) -> Duration {
        *self.slowest_poll.lock()
    }

    pub(super) fn note_poll_interval(&self, interval: Duration) {
        let mut slowest = self.slowest_poll.lock();
        *slowest = interval.max(*slowest);
    }

    pub(super) async fn read(&self, id: &ResourceId, api_version: &str) -> Result<Option<Resource>, Error> {
        self.finish(async || self.arm.get(id, api_version, &[]).await.map(Progress::Done)).await
    }

    /// Sends one write to a resource of the group. Unlike a service, it never sends it again.
    pub(super) async fn start(
        &self,
        id: &ResourceId,
        api_version: &'static str,
        request: &Request,
    ) -> Result<Started, Error> {
        let group = self.make(&self.group()).await?;
        let (proof, operations) = (Proof::by_tags(&self.scope.tags, &group.tags())?, Operations::default());
        let reconciler = Reconciler { operations: &operations, ..self.reconciler() };
        if let Progress::Pending { retry_after } = reconciler.apply(PROBE, id, request, proof).await? {
            self.note_poll_interval(retry_after);
        }
        let token = operations.get(PROBE, id.name()).and_then(|stored| ResumeToken::decode(&stored.data));
        Ok(Started { id: id.clone(), api_version, token })
    }

    /// Starts the PUT that a service would send for a new resource.
    pub(super) async fn start_put(&self, service: &impl Service) -> Result<Started, Error> {
        let (target, body) = (service.target(), tagged_body(service, None, &self.arm).await?);
        let url = self.arm.url(target.id.segments(), target.api_version, &[])?;
        self.start(&target.id, target.api_version, &Request::new(Method::PUT, url, body)).await
    }

    /// Sends a request of a probe's own making, and waits for its end.
    pub(super) async fn send(
        &self,
        method: Method,
        id: &ResourceId,
        api_version: &'static str,
        body: Value,
    ) -> Result<(), Error> {
        let request = Request::new(method, self.arm.url(id.segments(), api_version, &[])?, Some(body));
        self.outcome(self.start(id, api_version, &request).await?).await
    }

    pub(super) async fn outcome(&self, Started { id, api_version, token }: Started) -> Result<(), Error> {
        let Some(mut token) = token else { return Ok(()) };
        match self.last_poll(&mut token).await? {
            Poll::Failed(error) => Err(error),
            Poll::Lost => self.until_idle(&id, api_version).await,
            _ => Ok(()),
        }
    }

    pub(super) async fn last_poll(&self, token: &mut ResumeToken) -> Result<Poll, Error> {
        let poll = async || match token.poll(&self.arm, Timestamp::now()).await? {
            Poll::Running { retry_after } => Ok(Progress::Pending { retry_after }),
            last => Ok(Progress::Done(last)),
        };
        self.finish(poll).await
    }

    /// Follows an operation by the state of its resource.
    pub(super) async fn until_idle(&self, id: &ResourceId, api_version: &str) -> Result<(), Error> {
        let read = async || match self.arm.get(id, api_version, &[]).await?.map(|resource| resource.state()) {
            Some(State::Running) => Ok(Progress::Pending { retry_after: self.poll_interval() }),
            state => Ok(Progress::Done(state)),
        };
        if self.finish(read).await? == Some(State::Failed) { Err(Error::without_cause("Failed")) } else { Ok(()) }
    }
}

fn is_passing(error: &Error) -> bool {
    [Class::Transient, Class::Throttled, Class::Conflict].contains(&error.class)
}

/// Boot data that does nothing. Each number stands for another join token.
pub(super) fn boot_data(number: u32) -> Result<BootstrapData, Error> {
    BootstrapData::new(format!("#cloud-config\n# {number}\nfinal_message: up\n").as_bytes())
}
