default: {binDir: /opt/cni/bin, confDir: /etc/cni/net.d}
debian: {binDir: /usr/lib/cni, confDir: /etc/cni/net.d}
gke: {binDir: /home/kubernetes/bin, confDir: /etc/cni/net.d}
k3s: {binDir: /var/lib/rancher/k3s/data/cni, confDir: /var/lib/rancher/k3s/agent/etc/cni/net.d}
microk8s: {binDir: /var/snap/microk8s/current/opt/cni/bin, confDir: /var/snap/microk8s/current/args/cni-network}
openshift: {binDir: /var/lib/cni/bin, confDir: /etc/kubernetes/cni/net.d}
