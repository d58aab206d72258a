//! Probes of single VMs.

use capvmss_api::VmExtension;

use super::{is_refused, undecided};
use crate::arm::{Method, Request};
use crate::compute::extensions::Extension;
use crate::compute::{API_VERSION, output};
use crate::machine::MachineRole;
use crate::reconciler::{FORCE, Service};
use crate::selftest::lives::member;
use crate::selftest::network::CONTROL_PLANE_SUBNET;
use crate::selftest::test_set::SetKind;
use crate::selftest::{Finding, Lab, Vms};

/// How curl ends when it cannot connect, and when its time is up.
const UNREACHABLE: [&str; 2] = ["exit status=7", "exit status=28"];

pub async fn forced_delete_leaves_nics(lab: &Lab<'_>) -> Finding {
    let machine = lab.machine("nics", MachineRole::PoolInstance);
    lab.make_machine(&machine).await?;
    lab.remove(&machine.vm(None)).await?;
    let nic = machine.interfaces().into_iter().next().ok_or_else(|| undecided("the VM has no NIC"))?;
    Ok(!lab.comes_true(async || Ok(nic.read(&lab.arm).await?.is_none())).await?)
}

pub async fn galleries_omit_exact_version(lab: &Lab<'_>) -> Finding {
    if lab.environment.image.marketplace.is_some() {
        return Err(undecided("this needs an --image from a gallery"));
    }
    let machine = lab.machine("version", MachineRole::PoolInstance);
    lab.make_machine(&machine).await?;
    Ok(lab.make(&machine.vm(None)).await?.parse::<crate::compute::LiveVm>()?.exact_image_version().is_none())
}

pub async fn flexible_ones_need_outbound(lab: &Lab<'_>) -> Finding {
    let set = lab.set("outbound", SetKind::Placed);
    set.create(0).await?;
    let mut machine = member(lab, &set);
    machine.profile.vm.network_interfaces.iter_mut().for_each(|it| it.subnet_name = CONTROL_PLANE_SUBNET.to_owned());
    lab.make_machine(&machine).await?;
    let command =
        format!("curl --silent --output /dev/null --max-time 30 {}", lab.arm.endpoint().origin().ascii_serialization());
    let spec = VmExtension {
        name: "CustomScript".to_owned(),
        publisher: "Microsoft.Azure.Extensions".to_owned(),
        version: "2.1".to_owned(),
        settings: [("commandToExecute".to_owned(), command)].into(),
        ..VmExtension::default()
    };
    let vm = machine.vm(None).id();
    let started = lab.start_put(&Extension { scope: &lab.scope, vm: vm.clone(), spec }).await?;
    let Err(error) = lab.outcome(started).await else { return Ok(false) };
    let messages = output::of_vm(&lab.arm, &vm).await?.unwrap_or_default();
    let is_cut_off = messages.iter().any(|(_, message)| UNREACHABLE.iter().any(|words| message.contains(words)));
    if is_cut_off { Ok(true) } else { Err(error) }
}

pub async fn isolated_ones_refuse_force(lab: &Lab<'_>) -> Finding {
    let (size, _) =
        lab.environment.resolve(Vms::OneIsolated).ok_or_else(|| undecided("no isolated size is offered here"))?;
    let mut machine = lab.machine("isolated", MachineRole::PoolInstance);
    machine.profile = lab.profile(size, lab.environment.image.clone());
    lab.make_machine(&machine).await?;
    let id = machine.vm(None).id();
    let forced = Request::new(Method::DELETE, lab.arm.url(id.segments(), API_VERSION, &[FORCE])?, None);
    is_refused(async { lab.outcome(lab.start(&id, API_VERSION, &forced).await?).await }.await)
}
