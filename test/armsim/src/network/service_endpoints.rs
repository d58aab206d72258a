//! The service endpoints of subnets.

use std::collections::HashSet;

use serde_json::json;

use super::rules::require;
use crate::{error::ArmResult, json::Json, world::Resource};

const SERVICES: &str = "AzureActiveDirectory AzureCosmosDB CognitiveServices ContainerRegistry EventHub KeyVault \
                        ServiceBus Sql Storage Storage.Global Web";

pub fn complete(network: &mut Resource) -> ArmResult<()> {
    let location = network.location().to_owned();
    for subnet in network.body.items_at("/properties/subnets") {
        let mut seen = HashSet::new();
        for endpoint in subnet.items_at("/properties/serviceEndpoints") {
            let service = endpoint["service"].text().to_owned();
            let is_known = SERVICES.split(' ').any(|it| service.eq_ignore_ascii_case(&format!("Microsoft.{it}")));
            let message = format!("'{service}' is not a service that has service endpoints.");
            require(is_known, "SubnetHasServiceEndpointWithInvalidServiceName", &message)?;
            let message = format!("A subnet has two service endpoints for '{service}'.");
            require(seen.insert(service.to_ascii_lowercase()), "SubnetHasDuplicateServiceEndpoints", &message)?;
            endpoint.set_default("locations", json!([location]));
            endpoint["provisioningState"] = json!("Succeeded");
        }
    }
    Ok(())
}
