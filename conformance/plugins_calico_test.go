package conformance

import (
	"fmt"
	"strings"
)

const calicoAPI = "/apis/crd.projectcalico.org/v1/"

// calicoResources are those that the plugin and its IPAM use.
var calicoResources = []string{
	"blockaffinities", "clusterinformations", "ipamblocks", "ipamconfigs", "ipamhandles", "ippools", "ipreservations",
}

// startCalico does the part of calico-node and the installer. No Felix runs, so there is no policy.
func startCalico(n *Node, dir string) backend {
	n.Provide("calico", dir+"/calico")
	n.Provide("calico-ipam", dir+"/calico-ipam")
	// The host answers ARP for a pod's gateway only if it has a route there. This link leads nowhere.
	n.Sh("ip link add lan up type bridge")
	n.Sh("ip address add 192.0.2.1/24 dev lan")
	n.Sh("ip route add default dev lan")

	api := startAPIServer(n)
	for _, resource := range calicoResources {
		definition := n.Read(dir + "/crd/crd.projectcalico.org_" + resource + ".yaml")
		api.ensure("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
	}
	for _, resource := range calicoResources {
		api.await(calicoAPI + resource)
	}
	api.ensure(calicoAPI+"clusterinformations", calicoObject("ClusterInformation", keys{"datastoreReady": true}))
	api.ensure(calicoAPI+"ippools", calicoObject("IPPool", keys{"cidr": "10.88.0.0/24", "blockSize": 26, "nodeSelector": "all()"}))
	api.ensure("/api/v1/nodes", `{metadata: {name: node1}, spec: {podCIDR: 10.88.0.0/24}}`)
	n.Write("/var/lib/calico/nodename", "node1")
	n.Write(calicoKubeconfig, api.kubeconfig(api.token))

	return backend{
		holders: func() []string { return calicoHolders(api) },
		schedule: func(namespace, name string) {
			pod := fmt.Sprintf(`{metadata: {name: %s}, spec: {nodeName: node1, containers: [{name: app, image: none}]}}`, name)
			api.ensure("/api/v1/namespaces", fmt.Sprintf(`{metadata: {name: %s}}`, namespace))
			api.ensure("/api/v1/namespaces/"+namespace+"/pods", pod)
		},
		refuseToken: func(refused bool) {
			token := api.token
			if refused {
				token = "expired"
			}
			// A late DEL may be reading the file.
			n.Write(calicoKubeconfig+".new", api.kubeconfig(token))
			n.Sh("mv %s.new %[1]s", calicoKubeconfig)
		},
	}
}

func calicoObject(kind string, spec keys) string {
	return encode(keys{"apiVersion": "crd.projectcalico.org/v1", "kind": kind, "metadata": keys{"name": "default"}, "spec": spec})
}

// calicoHolders lists the container of each address that calico-ipam has given out.
func calicoHolders(api *apiServer) (holders []string) {
	type block struct {
		// Allocations has an index into Attributes for each address that is taken.
		Allocations []*int
		Attributes  []struct {
			Handle string `json:"handle_id"`
		}
	}
	blocks := decode[struct{ Items []struct{ Spec block } }](api.get(calicoAPI + "ipamblocks"))
	for _, item := range blocks.Items {
		for _, index := range item.Spec.Allocations {
			if index != nil {
				_, container, _ := strings.Cut(item.Spec.Attributes[*index].Handle, ".")
				holders = append(holders, container)
			}
		}
	}
	return holders
}
