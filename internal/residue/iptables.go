package residue

import (
	"net"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// iptablesTools returns both back ends of each family where it can, since the
// runtime's iptables need not be the one on our PATH.
func iptablesTools() (tools []*tool) {
	for _, family := range []string{"iptables", "ip6tables"} {
		names := []string{family + "-nft", family + "-legacy"}
		isMissing := func(name string) bool {
			_, err := exec.LookPath(name + "-save")
			return err != nil
		}
		if slices.ContainsFunc(names, isMissing) {
			names = []string{family}
		}
		for _, name := range names {
			tools = append(tools, &tool{
				backEnd: "iptables", list: []string{name + "-save"}, parse: parseSaved,
				command: []string{name + "-restore", "--noflush", "--wait"}, first: "*nat", last: "COMMIT",
			})
		}
	}
	return tools
}

// bridge, ptp and portmap each give a container a chain, and mark the jump to it
// with network and container ID. Compiled on use, as a pod's start loads this package too.
var markedJump = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^-A (?:POSTROUTING|CNI-HOSTPORT-DNAT) .*` +
		`--comment "(dnat )?name: \\"([\w.-]+)\\" id: \\"([\w.-]+)\\"".* -j (CNI-(?:DN-)?[0-9a-f]{20,})$`)
})

// parseSaved reads the nat table in the output of iptables-save.
func parseSaved(t *tool, saved []byte) ([]*ruleSet, error) {
	_, table, _ := strings.Cut("\n"+string(saved), "\n*nat\n")
	table, _, _ = strings.Cut(table, "\nCOMMIT")
	var sets ruleSets
	lines := strings.Split(table, "\n")
	for _, line := range lines {
		if match := markedJump().FindStringSubmatch(line); match != nil {
			set := sets.get(match[4], ruleSet{tool: t, what: masquerade, network: match[2], containerID: match[3]})
			set.removal = append(set.removal, "-D"+line[len("-A"):])
			if match[1] != "" {
				set.what = hostPort
			} else {
				address, _, _ := strings.Cut(wordAfter(line, "-s"), "/")
				set.addAddress(address)
			}
		}
	}
	for _, line := range lines {
		if set := sets.byKey[wordAfter(line, "-A")]; set != nil {
			address, _, _ := net.SplitHostPort(wordAfter(line, "--to-destination"))
			set.addAddress(address)
		}
	}
	for chain, set := range sets.byKey {
		set.removal = append(set.removal, "-F "+chain, "-X "+chain)
	}
	return sets.all, nil
}

func wordAfter(line, flag string) string {
	words := append(strings.Fields(line), "")
	if i := slices.Index(words, flag); i >= 0 {
		return words[i+1]
	}
	return ""
}
