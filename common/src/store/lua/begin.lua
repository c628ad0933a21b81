-- Returns the run to enqueue into, and starts one if there is none. With `after` it starts the run that follows
-- that one, unless someone else just has.
adopt_run(input.known)
if run == 0 or input.after == run then
  start_run()
  call('HDEL', META, 'lost', 'quiet_since')
end
return cmsgpack.pack(run)
