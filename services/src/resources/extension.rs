//! An extension of a single VM. It is ours if its VM is.

use async_trait::async_trait;
use capvmss_api::VmExtension;
use serde_json::{Value, json};

use super::vm_profile::extension_properties;
use super::{COMPUTE_API_VERSION, Home};
use crate::arm::{Arm, Error, Resource, ResourceId, State};
use crate::reconciler::{Kind, Service};

pub struct Extension<'a> {
    pub home: &'a Home,
    pub vm: ResourceId,
    pub spec: VmExtension,
}

#[async_trait]
impl Service for Extension<'_> {
    fn kind(&self) -> Kind {
        Kind::new("vmextensions", COMPUTE_API_VERSION)
    }

    fn id(&self) -> ResourceId {
        self.vm.child("extensions", &self.spec.name)
    }

    async fn is_ours(&self, _existing: &Resource, arm: &Arm) -> Result<bool, Error> {
        self.home.owns(arm, &self.vm, COMPUTE_API_VERSION).await
    }

    async fn body(&self, existing: Option<&Resource>, _arm: &Arm) -> Result<Option<Value>, Error> {
        let is_needed = existing.is_none_or(|existing| existing.state() == State::Failed);
        Ok(is_needed.then(|| json!({"location": self.home.location, "properties": extension_properties(&self.spec)})))
    }
}
