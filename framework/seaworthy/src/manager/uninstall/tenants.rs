//! Removes the Roles that an operator has in listed namespaces, also in those that have left its list.

use kube::api::ListParams;

use super::Uninstaller;
use crate::api::Error;
use crate::manager::admin_client::name;
use crate::manager::manifests::PART_OF;
use crate::manager::namespaces::tenant_role;

impl Uninstaller {
    /// A binding's subject says which install it belongs to, so it goes after its Role.
    pub(super) async fn remove_tenant_roles(&self) -> Result<(), Error> {
        let operator = &self.operator.install.name;
        let accounts = self.operator.accounts(|_| true);
        let kind = ("rbac.authorization.k8s.io/v1", "RoleBinding");
        let labelled = ListParams::default().labels(&format!("{PART_OF}={operator}"));
        for binding in self.admin.list(kind, None, labelled).await? {
            let is_for_tenant = |account: &String| tenant_role(account) == name(&binding);
            if binding["subjects"][0]["namespace"] != self.namespace()
                || !accounts.iter().any(is_for_tenant)
            {
                continue;
            }
            let mut like = binding.clone();
            like["kind"] = "Role".into();
            let role = self.admin.get(&like).await?;
            let role = role.filter(|role| role["metadata"]["labels"][PART_OF] == *operator);
            self.delete_all(role.as_slice()).await?;
            self.delete_all(&[binding]).await?;
        }
        Ok(())
    }
}
