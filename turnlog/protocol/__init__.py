"""stream-json and the control protocol: how a session looks to a program on the other end of two pipes."""
