# After an install or an upgrade. It starts nothing that was not running.
systemd-sysusers /usr/lib/sysusers.d/trimtab.conf
install -d -m 700 -o trimtab -g trimtab /etc/trimtab/keys
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart UNIT || true
fi
