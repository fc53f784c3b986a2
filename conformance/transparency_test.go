package conformance

import (
	"cmp"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/insomniacslk/dhcp/dhcpv4/server4"

	"cni-ledger/conformance/node"
)

var specVersions = []string{"0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"}

// serveDHCP starts the dhcp plugin's daemon, and a server at the far end of the device uplink.
func serveDHCP(n *Node) {
	far := n.Pod("dhcp-server")
	n.Sh("ip link set wire-uplink netns %s; nsenter --net=%[1]s sh -ec 'ip addr add 10.91.0.1/24 dev wire-uplink; ip link set wire-uplink up'", far.Netns)
	self := net.IPv4(10, 91, 0, 1)
	answer := func(connection net.PacketConn, _ net.Addr, request *dhcpv4.DHCPv4) {
		kind := map[dhcpv4.MessageType]dhcpv4.MessageType{dhcpv4.MessageTypeDiscover: dhcpv4.MessageTypeOffer, dhcpv4.MessageTypeRequest: dhcpv4.MessageTypeAck}
		reply, err := dhcpv4.NewReplyFromRequest(request, dhcpv4.WithMessageType(kind[request.MessageType()]),
			dhcpv4.WithYourIP(net.IPv4(10, 91, 0, 50)), dhcpv4.WithServerIP(self), dhcpv4.WithNetmask(net.CIDRMask(24, 32)),
			dhcpv4.WithOption(dhcpv4.OptServerIdentifier(self)), dhcpv4.WithOption(dhcpv4.OptIPAddressLeaseTime(time.Hour)))
		if err == nil && kind[request.MessageType()] != 0 {
			_, _ = connection.WriteTo(reply.ToBytes(), &net.UDPAddr{IP: net.IPv4bcast, Port: dhcpv4.ClientPort})
		}
	}
	var server *server4.Server
	var err error
	n.In(far, func() { server, err = server4.NewServer("wire-uplink", &net.UDPAddr{Port: dhcpv4.ServerPort}, answer) })
	n.NoError(err)
	go func() { _ = server.Serve() }()
	n.Start(exec.Command(n.Plugins+"/dhcp", "daemon"))
	n.Await("the dhcp daemon listens", func() bool { return len(node.Glob("/run/cni/dhcp.sock")) == 1 })
}

// TestTransparency compares what each delegate reads, and what the caller gets,
// with the plain chain's, in every version of the specification.
func TestTransparency(t *testing.T) {
	const (
		static    = `"ipam":{"type":"static","addresses":[{"address":"10.91.0.9/24","gateway":"10.91.0.1"}],"dns":{"nameservers":["10.91.0.1"]}}`
		v6        = `[{"subnet":"fd00:88::/64"}]`
		bandwidth = `{"type":"bandwidth","capabilities":{"bandwidth":true}}`
		capArgs   = `CAP_ARGS={"portMappings":[{"hostPort":8080,"containerPort":80,"protocol":"tcp"}],"mac":"02:00:00:00:00:07",` +
			`"bandwidth":{"ingressRate":8000000,"ingressBurst":80000,"egressRate":8000000,"egressBurst":80000}}`
	)
	ranges := func(list string) keys {
		return keys{"ipam": raw(`{"type":"host-local","ranges":[` + list + `],"routes":[{"dst":"::/0"}]}`)}
	}
	each(t, map[string][]string{
		"bridge":      {masqBridge, portmap, firewall},
		"ptp":         {`{"type":"ptp","mtu":1400,` + ipam + `}`, with(tuning, keys{"capabilities": keys{"mac": true}}), bandwidth},
		"macvlan":     {`{"type":"macvlan","master":"uplink",` + static + `}`, `{"type":"sbr"}`},
		"host-device": {hostDevice("vf0"), tuning},
		"loopback":    {`{"type":"loopback"}`},
		"dhcp":        {`{"type":"macvlan","master":"uplink","ipam":{"type":"dhcp"}}`},
		"IPv6":        {with(bridge, ranges(v6)), portmap},
		"dual stack":  {with(bridge, ranges(`[{"subnet":"10.88.0.0/24"}],`+v6)), portmap},
	}, func(n *Node, chain []string) {
		n.Device("vf0")
		n.Device("uplink")
		n.Sh("ip link set uplink up; echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad")
		if strings.Contains(chain[0], "dhcp") {
			serveDHCP(n)
		}
		ifname := "eth0"
		if strings.Contains(chain[0], "loopback") {
			ifname = "lo"
		}
		observe := func(version string, plugins []string, way string) (seen []any, ok bool) {
			n.NoError(os.RemoveAll("/var/lib/cni/networks"))
			n.Write(podsFile, conflist(version, "pods", plugins...))
			n.CNIPath = []string{node.BinDir}
			switch way {
			case "wrapped":
				n.OK(n.CLI("wrap", "-w", podsFile))
			case "shims":
				n.UseShims("{}")
			}
			pod := n.Pod("web").On(ifname)
			defer pod.Remove()
			n.TakeCalls()
			env := []string{capArgs, "CNI_ARGS=IgnoreUnknown=1;K8S_POD_NAME=web"}
			result := n.Exec(n.CNITool("add", "pods", pod, env...))
			// loopback gets no shim.
			n.Equal(way == "wrapped" || way == "shims" && ifname != "lo", len(node.Records()) == 1, way)
			for _, call := range n.TakeCalls() {
				seen = append(seen, call.Plugin, call.Verb, call.ContainerID, call.Netns, call.IfName, call.Args, decode[keys](normalized(string(call.Stdin))))
			}
			if removed := n.Exec(n.CNITool("del", "pods", pod, env...)); result.Exit != 0 {
				return []any{result.Stderr}, false
			} else if n.OK(removed); way != "plain" {
				n.Clean()
			}
			return append(seen, decode[keys](normalized(result.Stdout))), true
		}
		for _, version := range specVersions {
			plugins := chain
			if version < "0.3.0" {
				plugins = chain[:1] // Chaining came with 0.3.0.
			}
			if version < "0.4.0" && len(plugins) == 3 && plugins[2] == firewall {
				plugins = plugins[:2] // firewall starts at 0.4.0.
			}
			want, ok := observe(version, plugins, "plain")
			n.True(ok, "the plain chain fails in %s: %v", version, want)
			for _, way := range []string{"wrapped", "shims"} {
				got, _ := observe(version, plugins, way)
				n.Equal(want, got, "%s in %s", way, version)
			}
		}
	})
}

func TestOldPluginsInANewList(t *testing.T) {
	node.Run(t, func(n *Node) {
		old := cmp.Or(os.Getenv("OLD_PLUGINS_DIR"), "/usr/lib/cni")
		for _, plugin := range []string{"bridge", "host-local", "portmap"} {
			for _, verb := range []string{"ADD", "DEL", "CHECK", "GC", "STATUS"} {
				n.Inject(plugin, verb, Fault{Real: old + "/" + plugin})
			}
		}
		pod := n.Pod("web")
		n.Fails(network(n, bridge, portmap)("add", pod), "incompatible CNI versions")

		speaks := func(plugin, version string) string { return with(plugin, keys{"ledger": keys{"cniVersion": version}}) }
		cnitool := network(n, ledger(keys{"capabilities": keys{"portMappings": true}}, speaks(masqBridge, "1.0.0"), speaks(portmap, "0.3.1"), tuning))
		n.Equal("1.1.0", decode[keys](n.OK(cnitool("add", pod)).Stdout)["cniVersion"])
		n.Reach(pod, "10.88.0.1:8080")
		n.OK(cnitool("check", pod))
		n.OK(cnitool("status", pod))
		n.OK(cnitool("del", pod))
		n.Clean()
	})
}
