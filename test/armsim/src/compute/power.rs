//! Finding hardware for a VM.

use serde::{Deserialize, Serialize};

use crate::{
    error::{ArmError, ArmResult},
    json::Json,
    world::{Power, World},
};

/// How many more VMs of a size can start, in one zone or in all together.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Stock {
    pub size: String,
    pub zone: Option<String>,
    pub available: u32,
}

impl World {
    /// Starts a VM or instance that never ran, if there is stock for it.
    pub(super) fn start_vm(&mut self, id: &str) -> ArmResult<()> {
        let Some(vm) = self.get(id).filter(|vm| vm.hidden.power == Power::NeverStarted) else { return Ok(()) };
        let doom = vm.hidden.doom.clone();
        let size = vm.properties()["hardwareProfile"]["vmSize"].text().to_owned();
        let zone = vm.body["zones"][0].as_str().map(str::to_owned);
        let applies = |it: &&mut Stock| it.size.eq_ignore_ascii_case(&size) && (it.zone.is_none() || it.zone == zone);
        let stocks: Vec<_> = self.stock.iter_mut().filter(applies).collect();
        if stocks.iter().any(|stock| stock.available == 0) {
            let (code, place) =
                if zone.is_some() { ("ZonalAllocationFailed", "zone") } else { ("AllocationFailed", "region") };
            let message = format!("Allocation failed. There is not enough capacity for {size} in this {place}.");
            return Err(ArmError::new(409, code, message));
        }
        stocks.into_iter().for_each(|stock| stock.available -= 1);
        if let Some(vm) = self.get_mut(id) {
            vm.hidden.power = Power::Running;
        }
        self.note_started(id);
        doom.map_or(Ok(()), Err)
    }
}
