# Read by dist.sh, from a directory that holds the files below.
name: cni-ledger
arch: ${ARCH}
version: ${VERSION}
section: net
license: Apache-2.0
maintainer: cni-ledger maintainers
description: |
  CNI meta-plugin that rolls back a failed ADD and holds the namespace until DEL is done
  The package changes no network by itself. Run "cni-ledger install" to put
  the node's network behind the ledger.
scripts:
  preremove: ../scripts/preremove.sh
  postremove: ../scripts/postremove.sh
contents:
  - src: cni-ledger
    dst: /usr/bin/cni-ledger
  - src: cni-ledger-agent
    dst: /usr/bin/cni-ledger-agent
  - src: examples/systemd/*
    dst: /usr/lib/systemd/system/
  - src: LICENSE
    dst: /usr/share/doc/cni-ledger/LICENSE
  - src: README.md
    dst: /usr/share/doc/cni-ledger/README.md
  - src: docs
    dst: /usr/share/doc/cni-ledger/docs
    type: tree
  - src: examples
    dst: /usr/share/doc/cni-ledger/examples
    type: tree
