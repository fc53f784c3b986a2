package node

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
)

// Image returns a container image in the format of `docker save`. files has the
// content of each path, or "-> TARGET" for a symbolic link.
func (n *Node) Image(name string, files map[string]string, entrypoint ...string) string {
	layer := n.pack(files)
	command, err := json.Marshal(entrypoint)
	n.NoError(err)
	return n.pack(map[string]string{
		"layer.tar":     layer,
		"manifest.json": fmt.Sprintf(`[{"Config":"config.json","RepoTags":[%q],"Layers":["layer.tar"]}]`, name),
		"config.json": fmt.Sprintf(`{"architecture":%q,"os":"linux","config":{"Entrypoint":%s},"rootfs":{"type":"layers","diff_ids":["sha256:%x"]}}`,
			runtime.GOARCH, command, sha256.Sum256([]byte(layer))),
	})
}

// PauseImage returns an image of static busybox that only sleeps.
func (n *Node) PauseImage(name string) string {
	return n.Image(name, map[string]string{"busybox": n.Read(n.Sh("command -v busybox"))}, "/busybox", "sleep", "1000000")
}

func (n *Node) pack(files map[string]string) string {
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if target, isLink := strings.CutPrefix(files[path], "-> "); isLink {
			n.NoError(writer.WriteHeader(&tar.Header{Name: path, Typeflag: tar.TypeSymlink, Linkname: target}))
			continue
		}
		n.NoError(writer.WriteHeader(&tar.Header{Name: path, Mode: 0o755, Size: int64(len(files[path]))}))
		_, err := writer.Write([]byte(files[path]))
		n.NoError(err)
	}
	n.NoError(writer.Close())
	return archive.String()
}
