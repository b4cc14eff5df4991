//! Reads what a plan depends on from the current cluster. It only lists.

use seaworthy::kube::api::ListParams;
use seaworthy::kube::core::Request;
use seaworthy::kube::{self, Client};
use seaworthy_manifest::Object;
use serde::Deserialize;

use crate::cli::Error;

const COLLECTIONS: [&str; 29] = [
    "/apis/karpenter.sh/v1/nodepools",
    "/apis/karpenter.sh/v1/nodeclaims",
    "/apis/karpenter.sh/v1alpha1/nodeoverlays",
    "/apis/seaworthy.dev/v1/simulatednodeclasses",
    "/apis/karpenter.k8s.aws/v1/ec2nodeclasses",
    "/apis/autoscaling.x-k8s.io/v1beta1/capacitybuffers",
    "/api/v1/nodes",
    "/api/v1/pods",
    "/api/v1/namespaces",
    "/api/v1/limitranges",
    "/api/v1/resourcequotas",
    "/api/v1/podtemplates",
    "/api/v1/persistentvolumeclaims",
    "/api/v1/persistentvolumes",
    "/apis/storage.k8s.io/v1/storageclasses",
    "/apis/storage.k8s.io/v1/csinodes",
    "/apis/storage.k8s.io/v1/csidrivers",
    "/apis/storage.k8s.io/v1/volumeattachments",
    "/apis/resource.k8s.io/v1/deviceclasses",
    "/apis/resource.k8s.io/v1/resourceslices",
    "/apis/resource.k8s.io/v1/resourceclaims",
    "/apis/resource.k8s.io/v1/devicetaintrules",
    "/apis/scheduling.k8s.io/v1beta1/podgroups",
    "/apis/policy/v1/poddisruptionbudgets",
    "/apis/apps/v1/daemonsets",
    "/apis/apps/v1/deployments",
    "/apis/apps/v1/statefulsets",
    "/apis/apps/v1/replicasets",
    "/apis/batch/v1/jobs",
];
/// What would apply to the workloads of files that are laid over the cluster.
const FOR_FILES: [&str; 3] = [
    "/apis/scheduling.k8s.io/v1/priorityclasses",
    "/apis/node.k8s.io/v1/runtimeclasses",
    "/apis/autoscaling/v2/horizontalpodautoscalers",
];

pub(super) fn read(has_files: bool) -> Result<Vec<Object>, Error> {
    let runtime = seaworthy::tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime
        .map_err(|error| Error::Other(format!("cannot start a runtime: {error}")))?
        .block_on(async {
            let no_cluster = |error| {
                Error::Other(format!(
                    "cannot find a cluster; set KUBECONFIG, or give files with -f: {error}"
                ))
            };
            let client = Client::try_default().await.map_err(no_cluster)?;
            let mut objects = Vec::new();
            for path in COLLECTIONS
                .iter()
                .chain(FOR_FILES.iter().filter(|_| has_files))
            {
                list(&client, path, &mut objects).await?;
            }
            Ok(objects)
        })
}

async fn list(client: &Client, path: &str, objects: &mut Vec<Object>) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct Page {
        metadata: kube::core::ListMeta,
    }
    let fail = |cause: &dyn std::fmt::Display| Error::Other(format!("cannot list {path}: {cause}"));
    let mut parameters = ListParams::default().limit(500);
    let others = objects.len();
    loop {
        let request = Request::new(path)
            .list(&parameters)
            .map_err(|error| fail(&error))?;
        let text = match client.request_text(request).await {
            Ok(text) => text,
            // A kind that is not installed has no objects.
            Err(kube::Error::Api(status)) if status.code == 404 => return Ok(()),
            Err(kube::Error::Api(status))
                if status.code == 403 && is_absent(client, path).await =>
            {
                return Ok(());
            }
            // The first page's version has expired, so it lists in one piece, as client-go does.
            Err(kube::Error::Api(status))
                if status.code == 410 && parameters.continue_token.is_some() =>
            {
                objects.truncate(others);
                parameters = ListParams::default();
                continue;
            }
            Err(kube::Error::Api(status)) => return Err(fail(&status.message)),
            Err(error) => return Err(fail(&error)),
        };
        objects.extend(seaworthy_manifest::read_str("the cluster", &text)?);
        let page: Page = serde_json::from_str(&text).map_err(|error| fail(&error))?;
        parameters.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if parameters.continue_token.is_none() {
            return Ok(());
        }
    }
}

/// Whether the cluster lacks the kind. RBAC answers before the API server looks.
async fn is_absent(client: &Client, path: &str) -> bool {
    let kind = path
        .strip_prefix("/apis/")
        .and_then(|rest| rest.rsplit_once('/'));
    let Some((version, plural)) = kind else {
        return false;
    };
    match client.list_api_group_resources(version).await {
        Ok(list) => list.resources.iter().all(|served| served.name != plural),
        Err(error) => matches!(error, kube::Error::Api(status) if status.code == 404),
    }
}
