"""A gunicorn config. With `--preload`, Django itself needs gevent's patches to come before it is imported."""

from gevent import monkey

monkey.patch_all()
