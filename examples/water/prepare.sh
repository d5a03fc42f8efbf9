#!/bin/sh
# Writes water.tpr into the current folder. Then: gmx mdrun -s water.tpr -ntmpi 1 -ntomp 2
set -e
here=$(dirname "$0")
cp "$here/topol.top" water.top
gmx -quiet -nobackup solvate -cs spc216.gro -box 1.86206 -o water.gro -p water.top
gmx -quiet -nobackup grompp -f "$here/md.mdp" -c water.gro -p water.top -o water.tpr -maxwarn 1
