groups:
  - name: cni-ledger
    rules:
      - alert: CNILedgerAttachmentStuck
        expr: cni_ledger_attachments{state="stuck"} > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A teardown on network {{ $labels.network }} keeps failing, and may hold an address or a device.
          description: On {{ $labels.instance }}, run `cni-ledger list --state stuck`, then `cni-ledger show ID`.
      - alert: CNILedgerTeardownSlow
        expr: cni_ledger_oldest_teardown_age_seconds > 300
        labels:
          severity: info
        annotations:
          summary: A teardown has been unfinished for more than five minutes.
          description: On {{ $labels.instance }}, run `cni-ledger doctor`.
      - alert: CNILedgerRecordUnreadable
        expr: cni_ledger_unreadable_records > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A record is damaged, or was written by a newer release.
          description: On {{ $labels.instance }}, run `cni-ledger doctor`.
