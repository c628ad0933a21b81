-- Takes in orders, and returns all that Redis then has. The later version of each wins; one with none is new.
migrate_orders()
call('HDEL', META, 'paused')
call('DEL', run_prefix .. 'drops')
for _, order in ipairs(input.orders) do
  local packed = call('HGET', ORDERS, order.name)
  local known = packed and cmsgpack.unpack(packed).version or 0
  if order.version == 0 then order.version = max(floor(now), known + 1) end
  if order.version > known then call('HSET', ORDERS, order.name, cmsgpack.pack(order)) end
end
if input.are_all then call('HSET', META, 'orders_whole', 1) end
local kept = {}
for _, order in ipairs(all_orders()) do
  if order.name:find('^drop:') and order.run < run then call('HDEL', ORDERS, order.name) else kept[#kept + 1] = order end
end
return cmsgpack.pack(kept)
