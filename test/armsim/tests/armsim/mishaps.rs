use std::time::Duration;

use armsim::{PowerState, VmEventKind};
use serde_json::{Value, json};

use crate::{
    support::*,
    workload::{Cluster, joining},
};

fn statuses(azure: &Azure, id: &str) -> Value {
    column(azure.sim.resource(id).unwrap()["properties"]["instanceView"]["statuses"].as_array().unwrap(), "/code")
}

#[tokio::test]
async fn a_node_follows_power_but_not_the_provisioning_state() {
    for body in [scale_set(1), flexible_set(1)] {
        let (azure, cluster) = Cluster::start().await;
        azure.put(&pool(), joining(body)).await;
        let node = cluster.await_ready(1).await.remove(0);
        let id = node["spec"]["providerID"].as_str().unwrap();
        cluster.expire_tokens();
        azure.complete("POST", "/_sim/provisioning-failed", json!({"id": id, "code": "Broken"})).await;
        assert_eq!(statuses(&azure, id), json!(["ProvisioningState/failed/Broken", "PowerState/running"]));
        for state in ["stopped", "deallocated"] {
            azure.complete("POST", "/_sim/power", json!({"id": id, "state": state})).await;
            assert_eq!(statuses(&azure, id)[1], format!("PowerState/{state}"));
            cluster.await_ready(0).await;
            azure.sim.set_power(id, PowerState::Running).unwrap();
            cluster.await_ready(1).await;
        }
        azure.sim.set_provisioning_failed(id, None).unwrap();
        assert_eq!(statuses(&azure, id)[0], "ProvisioningState/succeeded");
        let kinds = [VmEventKind::Joined, VmEventKind::Stopped, VmEventKind::Restarted];
        assert_eq!(kinds.map(|kind| azure.events(kind)), [1, 2, 2]);
    }
}

#[tokio::test]
async fn failed_vms_and_broken_images_never_join() {
    for body in [scale_set(3), flexible_set(3)] {
        let (azure, cluster) = Cluster::start().await;
        azure.complete("POST", "/_sim/fail-next-vms", json!({"count": 2, "code": "OSProvisioningTimedOut"})).await;
        let accepted = azure.call("PUT", &pool(), joining(body)).await;
        assert_eq!(azure.outcome(&accepted).await["code"], "OSProvisioningTimedOut");
        assert_eq!(azure.get(&pool()).await.body["properties"]["provisioningState"], "Failed");
        for (images, capacity) in [(json!(["1.33.1"]), 4), (json!([]), 5)] {
            azure.complete("PATCH", "/_sim/settings", json!({"neverJoinImages": images})).await;
            azure.complete("PATCH", &pool(), json!({"sku": {"capacity": capacity}})).await;
        }
        // The last VM started after all the others, so they have had their turn once it has joined.
        let created = azure.sim.vm_events().into_iter().filter(|it| it.kind == VmEventKind::Created);
        let ids: Vec<_> = created.map(|event| event.provider_id).collect();
        until(|| cluster.ready_nodes().iter().any(|node| node["spec"]["providerID"] == ids[4])).await;
        let nodes = cluster.await_ready(2).await;
        assert!(nodes.iter().any(|node| node["spec"]["providerID"] == ids[2]));
        assert_eq!(statuses(&azure, &ids[0])[0], "ProvisioningState/failed/OSProvisioningTimedOut");
        assert_eq!(statuses(&azure, &ids[3]), json!(["ProvisioningState/succeeded", "PowerState/running"]));
    }
}

#[tokio::test]
async fn a_slow_eviction_shows_as_deleting_until_it_ends() {
    for mut body in [scale_set(3), flexible_set(3)] {
        let azure = Azure::start().await;
        let profile = &mut body["properties"]["virtualMachineProfile"];
        (profile["priority"], profile["evictionPolicy"]) = (json!("Spot"), json!("Delete"));
        azure.put(&pool(), body).await;
        let vms = azure.members().await;
        azure.complete("POST", "/_sim/evictions", json!({"id": vms[0]["id"]})).await;
        azure.sim.evict_vm_slowly(id_of(&vms[1]), Some(Duration::from_millis(30))).unwrap();
        until(|| azure.sim.resource(id_of(&vms[1])).is_none()).await;
        assert_eq!(statuses(&azure, id_of(&vms[0]))[0], "ProvisioningState/deleting");
        assert_eq!(azure.capacity().await, 1);
        azure.complete("DELETE", "/_sim/evictions", Value::Null).await;
        azure.sim.evict_vm(id_of(&vms[2])).unwrap();
        assert_eq!((azure.members().await.len(), azure.capacity().await), (0, json!(0)));
        assert_eq!((azure.events(VmEventKind::Evicted), azure.events(VmEventKind::DeleteAccepted)), (3, 0));
    }
}

#[tokio::test]
async fn policy_tags_come_back_after_a_write_and_outdate_its_etag() {
    let azure = Azure::start().await;
    azure.sim.configure(|settings| settings.policy_tags = [("owner".into(), "finance".into())].into());
    azure.put(&pool(), scale_set(0)).await;
    let written = azure.call("PATCH", &pool(), json!({"tags": {"a": "b"}})).await.body;
    let read = azure.get(&pool()).await.body;
    assert_eq!(read["tags"], json!({"a": "b", "owner": "finance"}));
    assert_eq!((&written["etag"], &read["etag"]), (&json!("\"3\""), &json!("\"4\"")));
}

#[tokio::test]
async fn an_outside_autoscaler_can_grow_and_shrink_a_set() {
    for body in [scale_set(1), flexible_set(1)] {
        let azure = Azure::start().await;
        azure.put(&pool(), body).await;
        let (writes, first) = (azure.sim.writes().len(), azure.members().await.remove(0));
        for (method, action, body) in [
            ("PATCH", "", json!({"sku": {"capacity": 3}})),
            ("POST", "/delete", json!({"instanceIds": [id_of(&first).rsplit('/').next()]})),
        ] {
            azure.sim.outside(method, &format!("{}{action}?api-version=2024-07-01", pool()), Some(&body)).unwrap();
        }
        until(|| azure.sim.operations_in_progress() == 0).await;
        assert_eq!((azure.members().await.len(), azure.capacity().await), (2, json!(2)));
        assert_eq!(azure.sim.writes().len(), writes);
    }
}
