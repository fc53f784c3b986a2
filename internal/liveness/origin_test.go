package liveness

import (
	"errors"
	"strings"
	"testing"
	"time"

	"cni-ledger/internal/node"
	"cni-ledger/internal/node/kernel"
	"cni-ledger/internal/presence"
)

type change func(scene, *Observer)

func otherBoot(s scene, _ *Observer)    { s.rec.BootID = "another" }
func otherID(s scene, _ *Observer)      { s.rec.Host.MachineID = "another" }
func otherName(s scene, _ *Observer)    { s.rec.Host.Name = "another" }
func firstRelease(s scene, _ *Observer) { s.rec.Host = kernel.Host{} }
func otherCookie(s scene, _ *Observer)  { s.rec.Host.Netns.Cookie++ }
func otherReaper(s scene, _ *Observer)  { s.OtherReaper = true }
func word(_ scene, o *Observer)         { o.Restarted = true }
func inCall(_ scene, o *Observer)       { o.ForRuntime = true }
func unread(s scene, _ *Observer)       { s.Err = errUnread }
func podRuns(s scene, _ *Observer)      { s.Start("web", "web-0", "10.0.0.2") }

func otherNetwork(s scene, _ *Observer) {
	s.rec.Netns.View.Net++
	s.rec.Host.Netns = kernel.ID{Inode: s.rec.Netns.View.Net, Cookie: 99}
}

func hostRuns(s scene, _ *Observer) { s.All = append(s.All, node.Namespace{ID: s.rec.Host.Netns}) }

func pinned(s scene, _ *Observer) { s.Pins = map[string]kernel.ID{s.rec.Pin: s.rec.Netns.ID} }

func happened(event presence.Event, after time.Duration) change {
	return func(s scene, _ *Observer) { s.Events = map[presence.Event]time.Time{event: s.rec.Created.Add(after)} }
}

// deadScene has a record whose pod and pin have gone.
func deadScene(t *testing.T, changes []change) (scene, Observer) {
	s, o := newScene(t)
	s.Kill(s.entry)
	s.Pins = nil
	for _, apply := range changes {
		apply(s, &o)
	}
	return s, o
}

func TestOrigin(t *testing.T) {
	added, shown := happened(presence.Added, time.Minute), happened(presence.Restarted, time.Minute)
	fates := map[Origin]Fate{
		ThisBoot: Abandoned, EarlierBoot: Dead, BeforeRestart: Dead, OtherNetwork: InDoubt, OtherMachine: InDoubt,
	}
	for name, c := range map[string]struct {
		changes []change
		want    Origin
	}{
		"nothing differs":              {[]change{added, word}, ThisBoot},
		"renamed while it runs":        {[]change{otherID, otherName}, ThisBoot},
		"rebooted":                     {[]change{otherBoot}, EarlierBoot},
		"rebooted and renamed":         {[]change{otherBoot, otherName}, EarlierBoot},
		"rebooted with a new ID":       {[]change{otherBoot, otherID}, EarlierBoot},
		"rebooted, of a first release": {[]change{otherBoot, firstRelease}, EarlierBoot},
		"another machine":              {[]change{otherBoot, otherID, otherName}, OtherMachine},
		"the same, in a call":          {[]change{otherBoot, otherID, otherName, inCall}, OtherMachine},
		"the same, on one kernel":      {[]change{otherNetwork, otherID, otherName, word}, OtherMachine},
		"a pin outweighs the names":    {[]change{otherBoot, otherID, otherName, pinned}, ThisBoot},

		"no ADD has come":               {[]change{otherNetwork}, OtherNetwork},
		"the inode number is reused":    {[]change{otherCookie}, OtherNetwork},
		"an ADD has come":               {[]change{otherNetwork, added}, BeforeRestart},
		"the same, with that number":    {[]change{otherCookie, added}, BeforeRestart},
		"an ADD came before the record": {[]change{otherNetwork, happened(presence.Added, -time.Minute)}, OtherNetwork},
		"an ADD, under another name":    {[]change{otherNetwork, added, otherName}, OtherNetwork},
		"an ADD, with another ID":       {[]change{otherNetwork, added, otherID}, OtherNetwork},
		"the same, with its number":     {[]change{otherCookie, added, otherID}, BeforeRestart},
		"an ADD, and a first release":   {[]change{otherNetwork, added, firstRelease}, OtherNetwork},
		"the operator says so":          {[]change{otherNetwork, word, otherID}, BeforeRestart},
		"the same, of a first release":  {[]change{otherNetwork, word, firstRelease}, BeforeRestart},
		"another record has shown it":   {[]change{otherNetwork, shown}, BeforeRestart},
		"but its reaper runs":           {[]change{otherNetwork, added, word, otherReaper}, OtherNetwork},
		"but its host has a process":    {[]change{otherNetwork, added, word, hostRuns}, OtherNetwork},
		"but its pod runs":              {[]change{otherNetwork, added, word, podRuns}, OtherNetwork},
		"but nothing can be read":       {[]change{otherNetwork, added, word, unread}, OtherNetwork},
	} {
		s, o := deadScene(t, c.changes)
		verdict := o.Judge(s.rec)
		if got := o.Origin(s.rec); got != c.want || verdict.Fate != fates[c.want] {
			t.Errorf("%s: got origin %d and %v, want %d", name, got, verdict, c.want)
		}
		// From another PID namespace, as after a restart, an ADD under its key is answered as the plain chain's is.
		s.rec.Netns.View.PID++
		if use := o.Use(s.rec); c.want.IsElsewhere() && use != Kept && len(s.All) == 0 {
			t.Errorf("%s: an ADD under its key finds %d", name, use)
		}
		if strings.Contains(verdict.Reason, "--restarted") != (c.want == OtherNetwork) {
			t.Errorf("%s: the reason is %q", name, verdict.Reason)
		}
		if c.want == OtherMachine && (o.Use(s.rec) == Vacant || o.IsOwn(s.rec, s.rec.Netns.ID)) {
			t.Errorf("%s: its namespace is judged", name)
		}
	}
}

func TestAMachineWithNoIDGoesByItsName(t *testing.T) {
	if got := sameMachine(kernel.Host{Name: "a"}, kernel.Host{Name: "b"}); got != kernel.No {
		t.Errorf("two names: got %d", got)
	}
	if got := sameMachine(kernel.Host{Name: "a"}, kernel.Host{Name: "a"}); got != kernel.Yes {
		t.Errorf("one name: got %d", got)
	}
}

func TestFilesOlderThanTheFirstProcess(t *testing.T) {
	for name, c := range map[string]struct {
		changes []change
		blind   bool
	}{
		"no evidence":            {nil, true},
		"only an ADD":            {[]change{happened(presence.Added, time.Minute)}, true},
		"a record has shown it":  {[]change{happened(presence.Restarted, time.Minute)}, false},
		"the operator says so":   {[]change{word}, false},
		"but the node's reaper":  {[]change{word, otherReaper}, true},
		"but the lock is unread": {[]change{word, unread}, true},
	} {
		s, o := deadScene(t, c.changes)
		s.Younger = errors.New("this process is in a container")
		if err := o.Blind([]string{"a lease"}); (err != nil) != c.blind {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
