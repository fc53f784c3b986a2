package conformance

import (
	"strconv"
	"strings"
	"testing"

	"cni-ledger/conformance/node"
)

// starter is a plugin whose ADD starts a helper and hangs. It is no spy, which would replace its stdin.
const starter = `#!/bin/sh
[ "$CNI_COMMAND" = ADD ] || exit 0
exec 3<&0
HELPER 3<&- &
echo $! >/run/draft
mv /run/draft /run/helper
exec sleep infinity
`

func TestDaemonOfAnInterruptedAddIsLeftAlone(t *testing.T) {
	type helper struct {
		command  string
		timesOut bool
		survives bool
	}
	cases := map[string]helper{}
	for name, command := range map[string]string{
		"a daemon":              "setsid sleep infinity </dev/null >/dev/null 2>/dev/null",
		"in the call's session": "sleep infinity </dev/null >/dev/null 2>/dev/null",
		"with stdin":            "setsid sleep infinity <&3 >/dev/null 2>/dev/null",
		"with stdout":           "setsid sleep infinity </dev/null 2>/dev/null",
		"with stderr":           "setsid sleep infinity </dev/null >/dev/null",
		"with stdout elsewhere": "setsid sleep infinity 7>&1 </dev/null >/dev/null 2>/dev/null",
	} {
		cases["killed, "+name] = helper{command, false, name == "a daemon"}
		cases["timed out, "+name] = helper{command, true, name == "a daemon"}
	}
	each(t, cases, func(n *Node, c helper) {
		n.Write(node.BinDir+"/starter", strings.Replace(starter, "HELPER", c.command, 1))
		n.Sh("chmod +x %s/starter", node.BinDir)
		config, pod := entry(noReaper, `{"type":"starter"}`), n.Pod("web")
		if c.timesOut {
			config = with(config, keys{"timeout": "3s"})
		}
		add := n.Begin("ADD", config, pod)
		n.Await("the helper has started", func() bool { return present("/run/helper") })
		pid, err := strconv.Atoi(strings.TrimSpace(n.Read("/run/helper")))
		n.NoError(err)
		n.Await("it has become sleep", func() bool { return n.Sh("cat /proc/%d/comm", pid) == "sleep" })

		if c.timesOut {
			n.Fails(add.Wait(), "timed out", "was rolled back")
		} else {
			add.Kill()
		}
		n.OK(n.Call("DEL", config, pod))
		n.Clean()
		n.Equal(c.survives, node.Running(pid))
	})
}
