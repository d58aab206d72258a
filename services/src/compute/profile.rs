//! What a node is made of, alone or in a scale set.

use base64::prelude::{BASE64_STANDARD, Engine};
use capvmss_api::*;
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};

use crate::arm::{Error, ResourceId};

pub(super) const SYSTEM_IDENTITY: &str = "SystemAssigned";
const MAX_CUSTOM_DATA_BYTES: usize = 65_535;
const WINDOWS_BOOTSTRAP_CHECK: &str = "powershell.exe -Command \"foreach ($try in 1..60) { \
    if (Test-Path /run/cluster-api/bootstrap-success.complete) { exit 0 }; Start-Sleep 5 }; exit 1\"";
const LINUX_BOOTSTRAP_CHECK: &str =
    "timeout 300 sh -c 'until [ -f /run/cluster-api/bootstrap-success.complete ]; do sleep 5; done'";

/// What a VM runs at first boot. It holds credentials.
#[derive(Clone, Debug)]
pub struct BootstrapData(SecretString);

impl BootstrapData {
    pub fn new(payload: &[u8]) -> Result<Self, Error> {
        if payload.len() > MAX_CUSTOM_DATA_BYTES {
            let size = payload.len();
            return Err(Error::invalid(format!(
                "the bootstrap data has {size} bytes, and Azure takes at most {MAX_CUSTOM_DATA_BYTES}; put fewer files into the bootstrap config"
            )));
        }
        Ok(Self(BASE64_STANDARD.encode(payload).into()))
    }

    pub(super) fn encoded(&self) -> &str {
        self.0.expose_secret()
    }

    /// Azure never returns bootstrap data, so we tag a scale set with this hash to notice when the data changes.
    pub fn hash(&self) -> String {
        hex::encode(Sha256::digest(self.encoded()))
    }
}

/// What a node is made of, with defaults resolved.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeProfile {
    pub vm: VmSpec,
    pub identity: VmIdentity,
    /// The network that holds the subnets of `vm`.
    pub vnet: ResourceId,
    pub arm64: bool,
    /// The names of the subnets that have an IPv6 range.
    pub ipv6_subnets: Vec<String>,
    /// The load-balancer pools that the primary address joins.
    pub backend_pools: Vec<ResourceId>,
}

impl NodeProfile {
    pub fn new(vm: VmSpec, vnet: ResourceId) -> Self {
        Self { vm, vnet, ..Self::default() }
    }

    /// The resource IDs of the user-assigned identities, and `SystemAssigned` if the node has such an identity.
    pub fn identities(&self) -> Vec<String> {
        let system = (self.identity.identity == VmIdentityKind::SystemAssigned).then(|| SYSTEM_IDENTITY.to_owned());
        self.identity.user_assigned_identities.iter().map(UserAssignedIdentity::resource_id).chain(system).collect()
    }

    /// The user's extensions, then the bootstrap check if it is wanted.
    pub fn extensions(&self) -> Vec<VmExtension> {
        let (system, version, command) = match (self.vm.os_disk.is_windows(), self.arm64) {
            (true, _) => ("Windows", "1.0", WINDOWS_BOOTSTRAP_CHECK),
            (false, true) => ("Linux", "1.1", LINUX_BOOTSTRAP_CHECK),
            (false, false) => ("Linux", "1.0", LINUX_BOOTSTRAP_CHECK),
        };
        let check = self.vm.wants_bootstrap_extension().then(|| VmExtension {
            name: format!("CAPZ.{system}.Bootstrapping"),
            publisher: "Microsoft.Azure.ContainerUpstream".to_owned(),
            version: version.to_owned(),
            protected_settings: [("commandToExecute".to_owned(), command.to_owned())].into(),
            ..VmExtension::default()
        });
        self.vm.vm_extensions.iter().cloned().chain(check).collect()
    }

    pub fn subnet(&self, interface: &NetworkInterface) -> ResourceId {
        self.vnet.child("subnets", &interface.subnet_name)
    }

    pub(crate) fn has_ipv6(&self, interface: &NetworkInterface) -> bool {
        self.ipv6_subnets.contains(&interface.subnet_name)
    }
}
