//! Kubernetes objects as JSON.

use anyhow::Result;
use kube::api::{ApiResource, DynamicObject, GetParams, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::core::Request;
use kube::{Api, Client};
use serde_json::Value;

/// The objects of one namespace, or with an empty name those that have none.
pub struct Objects {
    pub client: Client,
    pub namespace: String,
}

impl Objects {
    pub async fn get(&self, kind: &str, name: &str) -> Result<Value> {
        match self.client.request_text(self.request(kind).get(name, &GetParams::default())?).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(Value::Null),
            found => Ok(found?.parse()?),
        }
    }

    pub async fn list(&self, kind: &str, labels: &str) -> Result<Vec<Value>> {
        let request = self.request(kind).list(&ListParams::default().labels(labels))?;
        let mut list: Value = self.client.request_text(request).await?.parse()?;
        Ok(list["items"].as_array_mut().map(std::mem::take).unwrap_or_default())
    }

    pub async fn create(&self, object: &Value) -> Result<()> {
        self.create_and_get(object).await.map(drop)
    }

    /// For an object whose name nobody else uses. A starved API server may answer 504 to a create that it carries out,
    /// and the client's retry then finds the object there.
    pub async fn ensure(&self, object: &Value) -> Result<Value> {
        match self.create_and_get(object).await {
            Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(it)) if it.is_already_exists()) => {
                self.get(text(&object["kind"]), text(&object["metadata"]["name"])).await
            }
            outcome => outcome,
        }
    }

    async fn create_and_get(&self, object: &Value) -> Result<Value> {
        let request = self.request(text(&object["kind"])).create(&Default::default(), serde_json::to_vec(object)?)?;
        Ok(self.client.request(request).await?)
    }

    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> Result<()> {
        self.api(kind).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        Ok(())
    }

    pub async fn patch_status(&self, kind: &str, name: &str, status: Value) -> Result<()> {
        let patch = Patch::Merge(serde_json::json!({"status": status}));
        self.api(kind).patch_status(name, &PatchParams::default(), &patch).await?;
        Ok(())
    }

    pub async fn delete(&self, kind: &str, name: &str) -> Result<()> {
        self.api(kind).delete(name, &Default::default()).await?;
        Ok(())
    }

    /// Waits read all the time, and `str::parse`, which is compiled with optimisation, is the quickest way to do so.
    fn request(&self, kind: &str) -> Request {
        Request::new(self.api(kind).resource_url())
    }

    fn api(&self, kind: &str) -> Api<DynamicObject> {
        let (group, version) = match kind {
            "Cluster" | "Machine" | "MachineDeployment" | "MachinePool" | "MachineHealthCheck" => {
                ("cluster.x-k8s.io", "v1beta2")
            }
            "KubeadmConfig" => ("bootstrap.cluster.x-k8s.io", "v1beta2"),
            "KubeadmControlPlane" => ("controlplane.cluster.x-k8s.io", "v1beta2"),
            "PodDisruptionBudget" => ("policy", "v1"),
            _ if kind.starts_with("Azure") => ("infrastructure.cluster.x-k8s.io", "v1beta1"),
            _ => ("", "v1"),
        };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        match self.namespace.as_str() {
            "" => Api::all_with(self.client.clone(), &resource),
            namespace => Api::namespaced_with(self.client.clone(), namespace, &resource),
        }
    }
}

/// The string, or `""`.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The list, or an empty one.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The condition of this type, or null.
pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}
