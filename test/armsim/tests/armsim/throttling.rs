use serde_json::{Value, json};

use crate::support::*;

/// At this scale no bucket refills during a test.
fn throttle(azure: &Azure) {
    azure.sim.configure(|settings| (settings.throttling, settings.time_scale) = (true, 1000.0));
}

/// How many of these requests pass, and the first that is throttled.
async fn exhaust(request: impl AsyncFn(usize) -> Answer) -> (usize, Answer) {
    for passed in 0..2000 {
        let answer = request(passed).await;
        if answer.status == 429 {
            return (passed, answer);
        }
    }
    panic!("nothing was throttled");
}

#[tokio::test]
async fn a_scale_set_has_its_own_buckets_and_a_refused_write_changes_nothing() {
    let azure = Azure::start().await;
    azure.put(&pool(), scale_set(1)).await;
    assert_eq!(azure.get(&pool()).await.header("x-ms-ratelimit-remaining-resource"), None);
    throttle(&azure);
    assert_eq!(
        azure.get(&pool()).await.header("x-ms-ratelimit-remaining-resource"),
        Some("Microsoft.Compute/GetVMScaleSetSubscriptionMaximum;2399,Microsoft.Compute/GetVMScaleSetResource;35")
    );

    let (passed, refused) =
        exhaust(async |count| azure.call("PATCH", &pool(), json!({"tags": {"n": count.to_string()}})).await).await;
    assert_eq!((passed, refused.refusal()), (12, (429, "OperationNotAllowed")));
    let cause = &refused.body["error"]["details"][0];
    let window: Value = serde_json::from_str(cause["message"].as_str().unwrap()).unwrap();
    assert_eq!(
        json!([cause["code"], cause["target"], window["allowedRequestCount"]]),
        json!(["TooManyRequests", "VMScaleSetActionsResource", 12])
    );
    assert!((59_000..=60_000).contains(&refused.header("retry-after").unwrap().parse().unwrap()));
    assert_eq!(azure.get(&pool()).await.body["tags"]["n"], "11");
    assert_eq!(azure.get("/_sim/throttled").await.body, json!({"VMScaleSetActionsResource": 1}));

    assert_eq!(exhaust(async |_| azure.get(&format!("{}/virtualMachines", pool())).await).await.0, 30);
    assert_eq!(exhaust(async |_| azure.get(&compute("virtualMachineScaleSets/other")).await).await.0, 36);
}

#[tokio::test]
async fn arm_limits_each_principal_and_each_kind_of_request() {
    let mut azure = Azure::start().await;
    throttle(&azure);
    let (passed, refused) = exhaust(async |_| azure.get(GROUP).await).await;
    assert_eq!((passed, refused.refusal()), (250, (429, "SubscriptionRequestsThrottled")));
    assert_eq!(refused.header("x-ms-ratelimit-remaining-subscription-reads"), Some("0"));
    let write = azure.call("PUT", GROUP, json!({"location": "eastus"})).await;
    assert_eq!(write.header("x-ms-ratelimit-remaining-subscription-writes"), Some("199"));
    azure.token = azure.sim.issue_token("another");
    assert_eq!(azure.get(GROUP).await.header("x-ms-ratelimit-remaining-subscription-global-reads"), Some("3499"));
}

#[tokio::test]
async fn network_limits_all_principals_together() {
    let azure = Azure::start().await;
    throttle(&azure);
    let url = format!("{}{}?api-version=2024-03-01", azure.sim.url(), network("routeTables/absent"));
    let delete = async |count: usize| {
        send(azure.http.delete(&url).bearer_auth(azure.sim.issue_token(&(count % 10).to_string()))).await
    };
    let (passed, refused) = exhaust(delete).await;
    assert_eq!((passed, &refused.body["error"]["details"][0]["target"]), (1000, &json!("NetworkWrites")));
}

#[tokio::test]
async fn a_bucket_refills_by_a_third_each_scaled_minute() {
    let azure = Azure::start().await;
    throttle(&azure);
    let began = std::time::Instant::now();
    exhaust(async |_| azure.get(&pool()).await).await;
    // A minute is now twice as long as this test has run.
    azure.sim.configure(|settings| settings.time_scale = began.elapsed().as_secs_f64() * 2.0 / 60.0);
    let refilled = loop {
        let answer = azure.get(&pool()).await;
        if answer.status != 429 {
            break answer;
        }
        assert!(began.elapsed().as_secs() < 60, "the bucket never refilled");
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    };
    let remaining = refilled.header("x-ms-ratelimit-remaining-resource").unwrap();
    // A slow machine may miss the first refill.
    assert!([";11", ";23", ";35"].iter().any(|left| remaining.ends_with(left)), "{remaining}");
}
