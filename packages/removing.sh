# Before removal. A stopped agent undoes its changes. Keys and stored runs stay.
[ ! -d /run/systemd/system ] || systemctl stop UNIT
systemctl --no-reload disable UNIT
