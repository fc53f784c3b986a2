package lock

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func TestMain(m *testing.M) {
	if path := os.Getenv("HOLD_LOCK"); path != "" {
		held, err := Try(path)
		fmt.Println(err)
		_, _ = io.Copy(io.Discard, os.Stdin)
		held.Release()
		return
	}
	os.Exit(m.Run())
}

func TestLockEndsWithItsProcess(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	holder := exec.Command(os.Args[0])
	holder.Env = append(os.Environ(), "HOLD_LOCK="+path)
	_, _ = holder.StdinPipe()
	stdout, _ := holder.StdoutPipe()
	if err := holder.Start(); err != nil {
		t.Fatal(err)
	}
	if line, _ := bufio.NewReader(stdout).ReadString('\n'); line != "<nil>\n" {
		t.Fatalf("the holder said %q", line)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*retryInterval)
	defer cancel()
	if _, err := Acquire(ctx, path); !errors.Is(err, ErrBusy) || !Held(path) {
		t.Fatalf("a held lock gave %v", err)
	}

	_ = holder.Process.Kill()
	_ = holder.Wait()
	if Held(path) {
		t.Fatal("a dead process holds the lock")
	}
	held, err := Try(path)
	if err != nil {
		t.Fatal(err)
	}
	held.Release()
	if _, err := os.Stat(path); Held(path) || !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("the file stays: %v", err)
	}
}

// Each Release unlinks the file that the others have just opened.
func TestExclusionSurvivesUnlinking(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var inside atomic.Int32
	var contenders sync.WaitGroup
	for range 8 {
		contenders.Go(func() {
			for taken := 0; taken < 300 && ctx.Err() == nil; {
				if held, err := Try(path); err == nil {
					if inside.Add(1) != 1 || !held.Valid() {
						t.Error("two holders at once")
					}
					inside.Add(-1)
					held.Release()
					taken++
				}
			}
		})
	}
	contenders.Wait()
}
