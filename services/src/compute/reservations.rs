//! Reads a capacity reservation group.

use capvmss_api::market::Reservation;
use serde::Deserialize;

use super::API_VERSION;
use super::reply::Reference;
use crate::arm::{Arm, Error, ResourceId, State};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Listed {
    name: String,
    sku: Sku,
    zones: Vec<String>,
    properties: Properties,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Sku {
    name: String,
    capacity: u32,
}

/// Those of a reservation, or of its group.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Properties {
    provisioning_state: String,
    instance_view: GroupView,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GroupView {
    capacity_reservations: Vec<View>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct View {
    name: String,
    utilization_info: Utilization,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Utilization {
    /// What Azure has really set aside, which can be less than was asked for.
    current_capacity: Option<u32>,
    virtual_machines_allocated: Vec<Reference>,
}

pub async fn read(arm: &Arm, group: &str) -> Result<Vec<Reservation>, Error> {
    let id = ResourceId::parse(group).ok_or_else(|| Error::invalid("it is not a resource ID"))?;
    let listed: Vec<Listed> = arm.list(arm.url(&id.with("capacityReservations"), API_VERSION, &[])?).await?;
    let group = arm.get(&id, API_VERSION, &[("$expand", "instanceView")]).await?;
    let views = group.map(|group| group.parse::<Listed>()).transpose()?.unwrap_or_default().properties.instance_view;
    let reservation = |listed: Listed| {
        // Without its view, nothing is known to be free.
        let view = views.capacity_reservations.iter().find(|view| view.name.eq_ignore_ascii_case(&listed.name))?;
        let Utilization { current_capacity, virtual_machines_allocated } = &view.utilization_info;
        let has_succeeded = State::of_resource(&listed.properties.provisioning_state) == State::Succeeded;
        let name = |vm: &Reference| vm.id.rsplit('/').next().unwrap_or_default().to_lowercase();
        Some(Reservation {
            capacity: current_capacity.unwrap_or(if has_succeeded { listed.sku.capacity } else { 0 }),
            size: listed.sku.name,
            zone: listed.zones.into_iter().next(),
            vms: virtual_machines_allocated.iter().map(name).collect(),
            claimed: 0,
        })
    };
    Ok(listed.into_iter().filter_map(reservation).collect())
}
