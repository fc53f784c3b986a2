package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"cni-ledger/state"
)

func TestFollowerSeesEachLineOnce(t *testing.T) {
	store := state.Store{DataDir: t.TempDir()}
	store.Log(state.Event{Op: "before the agent"})
	f := follow(store.LogPath())
	defer f.close()
	expect := func(want ...string) {
		t.Helper()
		var got []string
		f.read(func(event state.Event) { got = append(got, event.Op) })
		if !slices.Equal(got, want) {
			t.Fatalf("read %d events, and not %d: %.100q", len(got), len(want), got)
		}
	}
	appendText := func(text string) {
		file, _ := os.OpenFile(store.LogPath(), os.O_WRONLY|os.O_APPEND, 0)
		defer file.Close()
		if _, err := file.WriteString(text); err != nil {
			t.Fatal(err)
		}
	}
	expect()
	appendText("damage\n" + `{"op":"ha`)
	expect()
	appendText(`lf"}` + "\n")
	expect("half")

	var all []string
	for i := range 5000 {
		all = append(all, fmt.Sprint(i))
		store.Log(state.Event{Op: all[i], Note: strings.Repeat("x", 1000)})
	}
	if _, err := os.Stat(store.LogPath() + ".1"); err != nil {
		t.Fatal("the log was not rotated")
	}
	expect(all...)

	_ = os.Truncate(store.LogPath(), 0)
	store.Log(state.Event{Op: "emptied"})
	expect("emptied")
	_ = os.Remove(store.LogPath())
	expect()
	store.Log(state.Event{Op: "deleted"})
	expect("deleted")
}

func TestPluginLabelsAreBounded(t *testing.T) {
	l, labels := newLatency(), map[string]bool{}
	for i := range 1000 {
		labels[l.label(fmt.Sprint("\xff\n", i))] = true
	}
	if len(labels) != maxPlugins+1 || !labels[`\xff\n0`] {
		t.Fatalf("labels: %v", labels)
	}
}
