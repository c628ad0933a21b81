-- For the gate's tests: the decision on one ask.
return cmsgpack.pack(decide(input.host, input.now, input.ask))
