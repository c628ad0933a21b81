-- Empties these hosts' lines, and calls their parked tasks back.
for _, name in ipairs(input) do
  local packed = call('HGET', GATES, gate_of(name))
  if packed then
    local host = cmsgpack.unpack(packed)
    host.lines, host.clock = nil, nil
    call('HSET', GATES, gate_of(name), cmsgpack.pack(host))
  end
  recall(name)
end
return cmsgpack.pack(nil)
