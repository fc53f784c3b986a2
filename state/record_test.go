package state

import (
	"path/filepath"
	"testing"

	"cni-ledger/internal/node/kernel"
)

func TestIsSandbox(t *testing.T) {
	for args, want := range map[string]bool{
		"":                                       false,
		"K8S_POD_NAME=web":                       false,
		"K8S_POD_NAMESPACE=web;K8S_POD_NAME=web": false,
		"K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web":              true,
		"K8S_POD_NAMESPACE=web;K8S_POD_NAME=web;K8S_POD_UID=1": true,
	} {
		if got := (&Intent{CNIArgs: args}).IsSandbox(); got != want {
			t.Errorf("%q: got %t", args, got)
		}
	}
}

func TestAPinIsKnownByItsName(t *testing.T) {
	pin := newStore(t).PinPath(sample().Name())
	for path, want := range map[string]bool{
		pin: true, "/host/elsewhere/" + filepath.Base(pin): true, "/run/pins/web": false, "/run/netns/cni-1.2": false,
	} {
		if got := kernel.IsPin(path); got != want {
			t.Errorf("%s: got %t", path, got)
		}
	}
}
