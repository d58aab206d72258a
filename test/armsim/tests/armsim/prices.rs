use armsim::{Fault, Options, Priority};
use serde_json::{Value, json};

use crate::support::*;

const FILTER: &str = "priceType eq 'Consumption' and currencyCode eq 'USD' and serviceFamily eq 'Compute' and \
                      serviceName eq 'Virtual Machines' and armRegionName eq 'eastus'";

async fn first_page(azure: &Azure, filter: &str) -> Answer {
    let query = [("api-version", "2023-01-01-preview"), ("$filter", filter)];
    send(azure.http.get(format!("{}/api/retail/prices", azure.sim.url())).query(&query)).await
}

async fn items(azure: &Azure, filter: &str) -> Vec<Value> {
    let (mut items, mut page) = (vec![], first_page(azure, filter).await.body);
    loop {
        items.extend(page["Items"].as_array().unwrap().clone());
        let Some(link) = page["NextPageLink"].as_str() else { return items };
        page = send(azure.http.get(link)).await.body;
    }
}

/// The Linux rows of a size, by `skuName`.
fn linux_prices(items: &[Value], size: &str) -> Value {
    let is_wanted =
        |it: &&Value| it["armSkuName"] == size && !it["productName"].as_str().unwrap().ends_with(" Windows");
    items.iter().filter(is_wanted).map(|it| (it["skuName"].as_str().unwrap(), it["retailPrice"].clone())).collect()
}

#[tokio::test]
async fn every_size_has_a_price_that_a_test_can_change() {
    let azure = Azure::empty(Options::default()).await;
    let listed = items(&azure, FILTER).await;
    assert_eq!((azure.sim.price_requests(), azure.sim.requests().len()), (2, 0));
    assert!(listed.iter().all(|it| it["armRegionName"] == "eastus" && it["type"] == "Consumption"));
    assert!(listed.iter().any(|it| it["productName"] == "Virtual Machines DSv3 Series Windows"));
    let expected = json!({"D4as v5": 0.172, "D4as v5 Spot": 0.043, "D4as v5 Low Priority": 0.0344});
    assert_eq!(linux_prices(&listed, "Standard_D4as_v5"), expected);
    let skus =
        azure.list(&format!("{SUBSCRIPTION}/providers/Microsoft.Compute/skus?$filter=location eq 'eastus'")).await;
    for size in skus.iter().filter(|sku| sku["resourceType"] == "virtualMachines") {
        assert_ne!(linux_prices(&listed, size["name"].as_str().unwrap()), json!({}), "{size}");
    }

    azure.sim.set_price("Standard_D4as_v5", Priority::Spot, 0.5);
    azure.complete("POST", "/_sim/prices", json!({"size": "Standard_D4as_v5", "priority": "Regular"})).await;
    assert_eq!(linux_prices(&items(&azure, FILTER).await, "Standard_D4as_v5"), json!({"D4as v5 Spot": 0.5}));
}

#[tokio::test]
async fn prices_take_faults_and_refuse_unknown_filters() {
    let azure = Azure::empty(Options::default()).await;
    assert_eq!(first_page(&azure, "colour eq 'red'").await.status, 400);
    let whole = items(&azure, FILTER).await;
    azure.sim.add_fault(Fault::error("GET", "/retail/prices", 429, "TooManyRequests", "Slow down.").times(1));
    assert_eq!(first_page(&azure, FILTER).await.status, 429);
    let empty = azure.sim.add_fault(Fault::empty_page("/retail/prices").times(1));
    assert_eq!((items(&azure, FILTER).await, azure.sim.fired(empty)), (whole, 1));
}
