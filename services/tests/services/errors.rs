use crate::support::*;

fn read(status: u16, body: Value) -> Error {
    Error::from_body(status, None, body.to_string().as_bytes())
}

#[test]
fn an_error_is_classified_by_its_deepest_known_code() {
    let cause = json!({"error": {"code": "ResourceDeploymentFailure",
        "details": [{"code": "ZonalAllocationFailed", "message": "No room."}]}});
    let nested = json!({"status": "Failed",
        "error": {"code": "DeploymentFailed", "details": [{"code": "Conflict", "message": cause.to_string()}]}});
    let error = read(200, nested);
    assert_eq!((error.class, error.to_string().as_str()), (Class::Capacity, "ZonalAllocationFailed: No room."));

    let unknown_below = json!({"code": "AuthorizationFailed", "message": "No role.",
        "details": [{"code": "Novel", "message": "More."}]});
    assert_eq!(read(400, unknown_below).class, Class::Forbidden);
    let all_unknown = read(
        400,
        json!({"error": {"code": "Outer", "message": "A.", "details": [{"code": "Inner", "message": "B."}]}}),
    );
    assert_eq!((all_unknown.class, all_unknown.code.as_str()), (Class::Invalid, "Inner"));
}

#[test]
fn operation_not_allowed_is_never_classified_by_its_code_alone() {
    let error = |status, message: &str, details: Value| {
        read(status, json!({"error": {"code": "OperationNotAllowed", "message": message, "details": details}}))
    };
    assert_eq!(error(409, "exceeding approved standardDSv3Family Cores quota", json!([])).class, Class::Quota);
    assert_eq!(error(409, "exceeding approved Low Priority Cores", json!([])).class, Class::Quota);
    assert_eq!(error(409, "The VM is marked for deletion.", json!([])).class, Class::Invalid);
    let throttle = error(
        429,
        "Too many requests.",
        json!([{"code": "TooManyRequests", "message": "{\"allowedRequestCount\":12}"}]),
    );
    assert_eq!((throttle.class, throttle.message.as_str()), (Class::Throttled, "Too many requests."));
    assert_eq!(read(429, json!({"error": {"code": "RetryableErrorDueToAnotherOperation"}})).class, Class::Conflict);
}

#[test]
fn a_body_that_is_not_json_still_gives_an_error() {
    assert_eq!(Error::from_body(502, None, b"<html>").class, Class::Transient);
    assert_eq!(Error::from_body(400, Some("SkuNotAvailable"), b"\xff").class, Class::Capacity);
    assert_eq!(Error::from_body(400, None, "{\"error\":".repeat(100_000).as_bytes()).code, "HTTP400");
}

#[test]
fn a_message_keeps_resource_ids_and_loses_signed_urls_and_encoded_data() {
    let id =
        format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/{}/providers/Microsoft.Compute/disks/a", "g".repeat(90));
    let message = format!("Value '{}' of {id} at https://host/operations/1?s=SIGNATURE is bad.", "QUJD".repeat(40));
    let error = read(400, json!({"error": {"code": "InvalidParameter", "message": message}}));
    assert_eq!(
        error.message,
        format!("Value [data removed] of {id} at https://host/operations/1?[query removed] is bad.")
    );
}

#[test]
fn no_class_depends_on_a_status_or_a_code_that_is_unconfirmed() {
    let class = |status, code| read(status, json!({"error": {"code": code, "message": "No."}})).class;
    for status in [400, 403, 409, 429] {
        assert_eq!(class(status, "AnotherOperationInProgress"), Class::Conflict);
        assert_eq!(class(status, "AuthorizationFailed"), Class::Forbidden);
        assert_eq!(class(status, "ExpiredAuthenticationToken"), Class::Authentication);
    }
    assert_eq!([class(401, "Novel"), class(403, "Novel")], [Class::Authentication, Class::Forbidden]);
}
