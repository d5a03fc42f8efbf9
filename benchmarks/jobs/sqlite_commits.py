"""SQLite with a commit for each row, or one in all. argv: each|once FILE"""

import os
import sqlite3
import sys

if os.path.exists(sys.argv[2]):
    os.remove(sys.argv[2])
db = sqlite3.connect(sys.argv[2])
db.execute("create table t(x)")
for i in range(2500):
    db.execute("insert into t values(?)", (i,))
    if sys.argv[1] == "each":
        db.commit()
db.commit()
print(db.execute("select sum(x) from t").fetchone())
