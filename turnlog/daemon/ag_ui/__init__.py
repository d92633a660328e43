"""AG-UI, the protocol of browser front ends for agents. A thread is a session, and a run follows it until it rests."""
