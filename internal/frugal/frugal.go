// Package frugal keeps a process small, by being imported. Ours mostly wait for a
// plugin, each processor costs memory, and Multus's daemon pays for every call.
//
// It imports next to nothing, so that it starts before other packages have used a
// second processor. Giving one up later costs more memory than it saves.
package frugal

import (
	"runtime"
	"syscall"
)

func init() {
	if verb, _ := syscall.Getenv("CNI_COMMAND"); verb != "" {
		runtime.GOMAXPROCS(1)
	} else if runtime.GOMAXPROCS(0) > 2 {
		runtime.GOMAXPROCS(2)
	}
}
