//! Forwards connections from a Service's cluster IP to its hosted pods, as kube-proxy would.

use std::{
    collections::HashMap,
    net::{Ipv4Addr, SocketAddrV4},
    sync::Arc,
};

use k8s_openapi::{
    api::core::v1::{Pod, Service, ServicePort},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::watch,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Shared,
    container::in_order,
    objects::{RETRY, Watched, latest, uid},
    probe,
};

/// On a Service: the port of 127.0.0.1 that gets its connections while no pod does.
const FALLBACK: &str = "seaworthy.dev/fallback-port";

#[derive(Default)]
pub(super) struct Services(Mutex<ServiceTable>);

/// Both maps are keyed by UID.
#[derive(Default)]
struct ServiceTable {
    services: HashMap<String, Routes>,
    endpoints: HashMap<String, Endpoint>,
}

struct Endpoint {
    pod: Arc<Pod>,
    address: Ipv4Addr,
    ready: bool,
}

/// A port is listened on only while it has a backend, so a Service without one refuses connections.
struct Routes {
    service: Arc<Service>,
    listeners: HashMap<SocketAddrV4, Listener>,
}

struct Listener {
    backends: watch::Sender<Vec<SocketAddrV4>>,
    _task: AbortOnDropHandle<()>,
}

pub(super) async fn serve(shared: Arc<Shared>, mut watched: Watched<Service>) {
    loop {
        let service = latest(&mut watched);
        shared.services.set_service(&service);
        if watched.changed().await.is_err() {
            shared.services.0.lock().services.remove(&uid(&*service));
            return;
        }
    }
}

impl Services {
    /// `address` is `None` for a pod that has no process.
    pub(super) fn set_endpoint(&self, pod: &Arc<Pod>, address: Option<Ipv4Addr>, ready: bool) {
        let Some(address) = address else {
            return self.remove_endpoint(&uid(&**pod));
        };
        let endpoint = Endpoint {
            pod: pod.clone(),
            address,
            ready,
        };
        let mut table = self.0.lock();
        table.endpoints.insert(uid(&**pod), endpoint);
        table.route();
    }

    pub(super) fn remove_endpoint(&self, uid: &str) {
        let mut table = self.0.lock();
        if table.endpoints.remove(uid).is_some() {
            table.route();
        }
    }

    fn set_service(&self, service: &Arc<Service>) {
        let table = &mut *self.0.lock();
        let new = || Routes {
            service: service.clone(),
            listeners: HashMap::new(),
        };
        let routes = table.services.entry(uid(&**service)).or_insert_with(new);
        routes.service = service.clone();
        routes.update(&table.endpoints);
    }
}

impl ServiceTable {
    fn route(&mut self) {
        for routes in self.services.values_mut() {
            routes.update(&self.endpoints);
        }
    }
}

impl Routes {
    fn update(&mut self, endpoints: &HashMap<String, Endpoint>) {
        let wanted = backends(&self.service, endpoints).unwrap_or_default();
        self.listeners
            .retain(|address, _| wanted.contains_key(address));
        for (address, backends) in wanted {
            if let Some(listener) = self.listeners.get(&address) {
                listener.backends.send_replace(backends);
                continue;
            }
            match listen(address) {
                Ok(socket) => {
                    let (backends, receiver) = watch::channel(backends);
                    let _task = AbortOnDropHandle::new(tokio::spawn(forward(socket, receiver)));
                    self.listeners.insert(address, Listener { backends, _task });
                }
                Err(error) => {
                    let name = self.service.name_any();
                    tracing::warn!("Service {name} cannot listen on {address}: {error}");
                }
            }
        }
    }
}

/// The backends of each of the Service's addresses that has any.
fn backends(
    service: &Service,
    endpoints: &HashMap<String, Endpoint>,
) -> Option<HashMap<SocketAddrV4, Vec<SocketAddrV4>>> {
    let spec = service.spec.as_ref()?;
    let ip = spec
        .cluster_ip
        .as_ref()?
        .parse()
        .ok()
        .filter(Ipv4Addr::is_loopback)?;
    let selector = spec
        .selector
        .as_ref()
        .filter(|selector| !selector.is_empty())?;
    let mut serving: Vec<_> = endpoints
        .values()
        .filter(|Endpoint { pod, ready, .. }| {
            (*ready || spec.publish_not_ready_addresses == Some(true))
                && pod.metadata.namespace == service.metadata.namespace
                && selector
                    .iter()
                    .all(|(key, value)| pod.labels().get(key) == Some(value))
        })
        .collect();
    // Terminating pods get new connections only when no other pod can.
    let staying = |endpoint: &&Endpoint| endpoint.pod.metadata.deletion_timestamp.is_none();
    if serving.iter().any(staying) {
        serving.retain(staying);
    }
    let tcp = spec.ports.iter().flatten().filter(|port| {
        port.protocol
            .as_deref()
            .is_none_or(|protocol| protocol == "TCP")
    });
    let fallback = service.annotations().get(FALLBACK);
    let fallback =
        fallback.and_then(|port| Some(SocketAddrV4::new(Ipv4Addr::LOCALHOST, port.parse().ok()?)));
    let routes = tcp.filter_map(|port| {
        let backends: Vec<_> = serving
            .iter()
            .filter_map(|endpoint| endpoint.backend(port))
            .chain(fallback.filter(|_| serving.is_empty()))
            .collect();
        (!backends.is_empty())
            .then_some((SocketAddrV4::new(ip, port.port.try_into().ok()?), backends))
    });
    Some(routes.collect())
}

impl Endpoint {
    fn backend(&self, port: &ServicePort) -> Option<SocketAddrV4> {
        let target = port
            .target_port
            .clone()
            .unwrap_or(IntOrString::Int(port.port));
        let number = in_order(self.pod.spec.as_ref()?)
            .find_map(|(_, container)| probe::port(container, &target))?;
        Some(SocketAddrV4::new(self.address, number))
    }
}

fn listen(address: SocketAddrV4) -> std::io::Result<TcpListener> {
    // Also for root, so that what passes for one user passes for all.
    if address.port() < 1024 {
        return Err(std::io::Error::other("use a port above 1024"));
    }
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    // The task of the address's last listener may not have been dropped yet.
    socket.set_reuseport(true)?;
    socket.bind(address.into())?;
    socket.listen(1024)
}

async fn forward(listener: TcpListener, backends: watch::Receiver<Vec<SocketAddrV4>>) {
    loop {
        let Ok((mut client, _)) = listener.accept().await else {
            tokio::time::sleep(RETRY).await;
            continue;
        };
        let Some(backend) = fastrand::choice(backends.borrow().iter().copied()) else {
            continue;
        };
        // One pod and no second try, as with a real Service.
        tokio::spawn(async move {
            let mut pod = TcpStream::connect(backend).await?;
            client.set_nodelay(true)?;
            pod.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut client, &mut pod).await
        });
    }
}
