//! Namespaces by list, with Roles alone.

use k8s_openapi::api::rbac::v1::RoleBinding;

use super::*;
use crate::rig::{GateOptions, Link, config_map, deployment, run};

#[test]
fn roles_alone_serve_the_list_and_no_request_leaves_it() {
    run("listed", async |rig| {
        for namespace in ["listed-b", "listed-out"] {
            rig.in_namespace(namespace).await?;
        }
        let operator = listing(rig, &["listed", "listed-b"]);
        assert!(!operator.manifests()?.contains("ClusterRole"));
        rig.start_operator(operator).await?;
        put_in(rig, "listed-out", "ignored", &[config_map("child", "1")]).await?;
        let server = Step::Run(deployment("web:1", 1), GateOptions::default());
        put_in(rig, "listed-b", "server", &[server]).await?;
        rig.put("owner", [distant("listed-b", "1")]).await?;
        wait_ready_in(rig, "listed-b", "server").await?;
        rig.expect_reconciled("owner").await;
        assert_eq!(value_in(rig, "listed-b", "distant").await.unwrap(), "1");
        rig.api.delete("owner", &Default::default()).await?;
        rig.wait_gone(&rig.api, "owner").await?;
        assert_eq!(value_in(rig, "listed-b", "distant").await, None);

        let class =
            json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 1});
        for (name, step) in [
            ("writer", distant("listed-out", "1")),
            ("reader", Step::LookIn("listed-out".to_owned())),
        ] {
            rig.put(name, [step]).await?;
            let message = rig.expect(name, "Stalled", true, NOT_SERVED).await;
            assert!(
                message.contains("listed-out is not served: it is not among"),
                "{message}"
            );
        }
        let dynamic = everywhere(&rig.scripts).owns_dynamic(seaworthy::Scope::all(), []);
        let operator = rig.operator().controller(dynamic);
        rig.start_operator(operator.serving_namespaces(["listed", "listed-b"]))
            .await?;
        rig.put("dynamic", [Step::Dynamic(class)]).await?;
        rig.expect("dynamic", "Stalled", true, "ClusterScoped")
            .await;

        assert!(has_no_conditions(rig, "listed-out", "ignored").await);
        for request in rig.proxy().kit.requests() {
            let is_discovery = request.resource.is_empty();
            let is_listed = ["listed", "listed-b"].contains(&request.namespace.as_str());
            assert!(is_listed || is_discovery, "{request:?}");
        }
        assert!(
            rig.operator_writes()
                .await
                .iter()
                .all(|write| write.code != 403)
        );
        assert_eq!(rig.errors(), Vec::<String>::new());
        Ok(())
    });
}

#[test]
fn a_missing_namespace_or_role_stops_no_other_and_does_not_look_empty() {
    run("tenants", async |rig| {
        let all = ["tenants", "tenants-b", "tenants-late"];
        let revoke = async |rig: &Rig, namespace| {
            let bindings = rig.api::<RoleBinding>(namespace);
            bindings
                .delete("tenants-tenant", &Default::default())
                .await
                .unwrap();
        };
        rig.in_namespace("tenants-b").await?;
        rig.start_operator(listing(rig, &all[..2])).await?;
        put_in(rig, "tenants-b", "theirs", &[config_map("child", "1")]).await?;
        wait_ready_in(rig, "tenants-b", "theirs").await?;
        rig.put("census", [Step::Census]).await?;
        rig.expect_value("tenants-b", "seen").await?;

        // A watch is authorized only when it begins.
        revoke(rig, "tenants-b").await;
        rig.proxy().set("configmaps", Link::Down);
        rig.wait_probe("/readyz", "[-] watch of configmaps").await?;
        rig.proxy().set("configmaps", Link::Up);
        rig.wait_probe("/readyz", "[-] the namespace tenants-b is not served")
            .await?;

        rig.start_operator(listing(rig, &all)).await?;
        let answer = rig.wait_probe("/readyz", "namespaces served: 1").await?;
        for namespace in &all[1..] {
            let line =
                format!("[-] the namespace {namespace} is not served: it does not exist, or lacks");
            assert!(
                answer.contains(&line) && answer.contains("200 OK"),
                "{answer}"
            );
        }
        let metrics = rig
            .wait_probe("/metrics", r#"seaworthy_namespaces{state="unserved"} 2"#)
            .await?;
        assert!(metrics.contains("seaworthy_watches_down 0"), "{metrics}");
        rig.put("census", [Step::Census, config_map("more", "1")])
            .await?;
        rig.expect_reconciled("census").await;
        assert_eq!(rig.value("tenants-b").await.unwrap(), "seen");
        rig.put("reader", [Step::LookIn("tenants-b".to_owned())])
            .await?;
        rig.expect("reader", "Stalled", true, NOT_SERVED).await;

        rig.in_namespace("tenants-late").await?;
        put_in(rig, "tenants-late", "late", &[config_map("child", "1")]).await?;
        rig.apply(&listing(rig, &all).manifests()?).await?;
        wait_ready_in(rig, "tenants-late", "late").await?;
        rig.expect_reconciled("reader").await;
        assert_eq!(
            rig.api.get("reader").await?.data["status"]["seen"],
            "present"
        );
        rig.expect_value("tenants-late", "seen").await?;
        scripts_in(rig, "tenants-b")
            .delete("theirs", &Default::default())
            .await?;
        rig.wait_gone(&rig.here::<ConfigMap>(), "tenants-b").await?;

        // A pod that can serve nothing must not replace one that can.
        for namespace in all {
            revoke(rig, namespace).await;
        }
        rig.proxy().set("secrets", Link::Down);
        rig.wait_probe("/readyz", "[-] watch of secrets").await?;
        rig.proxy().set("secrets", Link::Up);
        let answer = rig.wait_probe("/readyz", "namespaces served: 0").await?;
        assert!(answer.contains("503"), "{answer}");
        Ok(())
    });
}
