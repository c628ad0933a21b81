-- The operator's standing orders, each under its name. One that has been taken back stays, with an empty value.
---@alias Order { name: string, version: integer, run: integer, value: string }
local ORDERS = prefix .. 'orders'

-- A ledger from before there were orders holds a pause and drops in places of their own.
local function migrate_orders()
  ---@type fun(name: string, value: string)
  local function keep(name, value)
    call('HSETNX', ORDERS, name, cmsgpack.pack({ name = name, version = 1, run = run, value = value }))
  end
  if call('HGET', META, 'paused') == '1' then keep('paused', 'yes') end
  for _, rule in ipairs(call('LRANGE', run_prefix .. 'drops', 0, -1)) do keep('drop:' .. run .. ':' .. rule, rule) end
end

---@type fun(): Order[]
local function all_orders()
  if call('HEXISTS', META, 'orders_whole') == 0 then migrate_orders() end
  local orders = {}
  for i, packed in ipairs(call('HVALS', ORDERS)) do orders[i] = cmsgpack.unpack(packed) end
  table.sort(orders, function(a, b) return a.name < b.name end)
  return orders
end

-- Whether the crawl is paused, its drops with their runs, and how many ticks have begun this run and not ended.
---@type fun(): boolean, table, integer
local function in_force()
  local paused, drops, open_ticks = false, {}, 0
  for _, order in ipairs(all_orders()) do
    local kind = order.value ~= '' and order.name:match('^%a+')
    if kind == 'paused' then paused = true end
    if kind == 'drop' and order.run >= run then drops[#drops + 1] = { order.run, order.value } end
    if kind == 'tick' and order.run < run and order.value:find('^open') then open_ticks = open_ticks + 1 end
  end
  return paused, drops, open_ticks
end
