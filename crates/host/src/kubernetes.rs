//! The names of a node's containers, from the links to their logs that the kubelet keeps. That needs no access to any API.

use std::collections::HashMap;

use stallscope_types::KubernetesNames;

use crate::Host;

impl Host {
    /// The names of each container, by its id. There are none outside Kubernetes.
    pub fn kubernetes_names(&self) -> HashMap<String, KubernetesNames> {
        let links = self.path("var/log/containers").read_dir().into_iter().flatten().flatten();
        links.filter_map(|link| parse(link.file_name().to_str()?)).collect()
    }
}

/// `POD_NAMESPACE_CONTAINER-ID.log`
fn parse(name: &str) -> Option<(String, KubernetesNames)> {
    let (names, id) = name.strip_suffix(".log")?.rsplit_once('-')?;
    let [pod, namespace, container] = Vec::from_iter(names.split('_').map(str::to_owned)).try_into().ok()?;
    Some((id.to_owned(), KubernetesNames { namespace, pod, container }))
}

#[cfg(test)]
mod tests {
    use crate::fake;

    #[test]
    fn a_link_has_the_pod_the_namespace_and_the_container() {
        let (_root, host) = fake(&[
            ("var/log/containers/cart-7d-x_shop_web-app-0a1b.log", ""),
            ("var/log/containers/notes", ""),
        ]);
        let all = host.kubernetes_names();
        let names = &all["0a1b"];
        assert_eq!(
            (all.len(), &*names.pod, &*names.namespace, &*names.container),
            (1, "cart-7d-x", "shop", "web-app")
        );
    }
}
