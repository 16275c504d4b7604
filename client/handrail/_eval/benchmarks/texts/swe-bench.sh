# Copies the image's repository into the workspace, which then takes its place.
# The history stays behind, as it may hold the fix. All else is committed, ignored or not, because
# only then does a checkpoint keep what was built there.
set -e
cd "$WORKSPACE"
(cd /testbed && tar -cf /tmp/testbed.tar --exclude=.git --exclude=__pycache__ .)
tar -xof /tmp/testbed.tar
git init -q .
git add --all --force
git commit -q --no-verify -m "The repository as the issue found it"
