//! Application Gateways, only as far as a network interface can join a backend pool of one.

use serde_json::json;

use crate::{
    route::{Address, Kind},
    world::{Resource, World},
};

impl World {
    /// Returns the ID of the gateway's backend pool.
    pub fn seed_application_gateway(&mut self, group_id: &str, name: &str, location: &str) -> String {
        let id = Address::new(group_id, Kind::ApplicationGateway, name).id;
        let pool_id = format!("{id}/backendAddressPools/pool");
        let pool = json!({"id": pool_id, "name": "pool", "properties": {"provisioningState": "Succeeded"}});
        let body = json!({"location": location, "properties": {"backendAddressPools": [pool]}});
        let mut gateway = Resource::new(Kind::ApplicationGateway, &id, body);
        gateway.set_state("Succeeded");
        self.store(gateway);
        pool_id
    }
}
