//! A write that Azure carries out and never answers.

use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "run by `make soak`"]
async fn soak_a_write_without_a_reply_is_given_up_on_and_not_repeated() -> Result<()> {
    let sandbox = start().await?;
    let (azure, cluster) = (sandbox.armsim(), running(&sandbox, 1).await?);
    let writes = azure.writes().len();
    let silence = azure.add_fault(Fault::timeout("PATCH", &cluster.set, true).after_ms(3_600_000));
    cluster.scale(2).await?;
    cluster.settled(2).await?;
    assert_eq!((azure.fired(silence), azure.writes().len()), (1, writes + 1));
    assert_mentions(&events(&cluster, "AzureUnreachable").await?.concat(), &["timed out"]);
    Ok(())
}
