package audit

import (
	"cmp"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"cni-ledger/internal/liveness"
)

// leak fills in what all kinds have in common.
func (j *judge) leak(l Leak, c *container, subject string) Leak {
	l.Pod, l.Since = c.pod, cmp.Or(l.Since, c.added)
	l.awaitsDel = slices.Contains(c.reachable, l.Network) || l.Network == "" && len(c.reachable) > 0
	if l.Reason = subject + "its namespace " + c.gone + " is gone"; len(c.reachable) == 0 {
		l.Reason = subject + "no cache has its container, and no pod its address"
	}
	switch earlierBoot := !l.Since.IsZero() && l.Since.Before(liveness.BootTime()); {
	case j.unexplained != "" && len(c.reachable) == 0:
		l.Kept = "the namespace " + j.unexplained + " has no cache entry and shows no pod's address, so it may be this pod's"
	case j.nameless != "" && !earlierBoot:
		l.Kept = "the namespace in " + j.nameless + " has no name and shows no pod's address, so it may be this pod's"
	}
	return l
}

func (j *judge) leaks() []Leak {
	leaks := slices.Concat(j.leakedLeases(), j.leakedEntries(), j.damagedEntries(), j.leakedRules())
	slices.SortStableFunc(leaks, func(a, b Leak) int {
		return cmp.Or(cmp.Compare(a.Network, b.Network), a.Since.Compare(b.Since))
	})
	return leaks
}

func (j *judge) leakedLeases() (leaks []Leak) {
	for _, lease := range j.leases {
		c := j.container(lease.ContainerID)
		if lease.Err == nil && j.spares(c, []netip.Addr{lease.Address}, lease.Written) {
			continue
		}
		l := j.leak(Leak{Kind: Address, Network: lease.Network(), ContainerID: lease.ContainerID, Address: lease.Address.String(), Since: lease.Written, lease: &lease}, c, "")
		switch {
		case lease.Err != nil:
			l.Reason, l.Kept = fmt.Sprintf("its lease cannot be read: %v", lease.Err), "it may be a live pod's"
		case lease.Empty:
			l.Reason = "its lease is an empty file, as after a power cut, and no pod has its address"
		case lease.ContainerID == "":
			l.Reason = "its lease is damaged, and no pod has its address"
		}
		leaks = append(leaks, l)
	}
	return leaks
}

func (j *judge) leakedEntries() (leaks []Leak) {
	for _, entry := range j.entries {
		if c := j.container(entry.ContainerID); !j.spares(c, entry.Addresses, entry.Written) {
			leaks = append(leaks, j.leak(Leak{
				Kind: Attachment, Network: entry.Network, ContainerID: entry.ContainerID, Address: firstText(entry.Addresses), Since: entry.Written, entry: entry.Entry,
			}, c, "it is still cached, and "))
		}
	}
	return leaks
}

func (j *judge) damagedEntries() (leaks []Leak) {
	for _, file := range j.damaged {
		l := Leak{Kind: Attachment, Since: file.info.ModTime(), Reason: "the cache file " + file.path + " is damaged", damaged: file}
		if j.spares(new(container), nil, l.Since) {
			continue // It may be half written.
		}
		// The name is NETWORK-ID-IFNAME, and each part can have hyphens.
		parts := strings.Split(filepath.Base(file.path), "-")
		for first := 1; first < len(parts); first++ {
			for end := first + 1; end < len(parts); end++ {
				if id := strings.Join(parts[first:end], "-"); j.containers[id] != nil {
					l.Network, l.ContainerID = strings.Join(parts[:first], "-"), id
				}
			}
		}
		switch c := j.container(l.ContainerID); {
		case file.unreadable:
			l.Reason, l.Kept = "the cache file "+file.path+" cannot be read", "it may be a live pod's"
		case c.alive:
			l.Kept = "its pod is alive, and its DEL will remove it"
		case l.ContainerID == "" && j.uncached != "" && l.Since.After(liveness.BootTime()):
			l.Kept = "the namespace " + j.uncached + " has no cache entry, so it may be this one's"
		}
		leaks = append(leaks, l)
	}
	return leaks
}

func (j *judge) leakedRules() (leaks []Leak) {
	for _, set := range j.rules {
		id := set.containerID
		spared := false
		// A cut ID stands for each that begins so.
		for i, _ := slices.BinarySearch(j.ids, set.containerID); set.truncated && i < len(j.ids) && strings.HasPrefix(j.ids[i], set.containerID); i++ {
			id, spared = j.ids[i], spared || j.containers[j.ids[i]].alive
		}
		c := j.container(id)
		if spared || j.spares(c, set.addresses, time.Time{}) {
			continue
		}
		l := Leak{Kind: Rule, Network: set.network, ContainerID: id, Address: firstText(set.addresses), rules: set}
		if l.Network == "" && len(set.addresses) > 0 {
			l.Network = c.networks[set.addresses[0]]
		}
		leaks = append(leaks, j.leak(l, c, fmt.Sprintf("%s rules in %s; ", set.what, set.tool.backEnd)))
	}
	return leaks
}
