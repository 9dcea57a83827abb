"""What is read off a journal as it grows: streams, views, JSON data, logs and spans. None of it steers a run."""
