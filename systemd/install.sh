#!/bin/sh
# As root, with `trimtab` in /usr/local/bin: adds the services' user, the units and the settings. It starts nothing.
set -eu
cd "$(dirname "$0")"
install -D -m 644 trimtab.sysusers /etc/sysusers.d/trimtab.conf
systemd-sysusers trimtab.conf
install -m 644 trimtab-agent.service trimtab-aggregator.service /etc/systemd/system/
install -d -m 755 /etc/trimtab
install -d -m 700 -o trimtab -g trimtab /etc/trimtab/keys
[ -e /etc/trimtab/trimtab.yaml ] || install -m 644 trimtab.yaml /etc/trimtab/
systemctl daemon-reload
