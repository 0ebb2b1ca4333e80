# Wait for an order's payment, then for a person to release it. README.md walks through it.
name: order
type: sequential
input: {id: A-1001, cents: 4200}
state: {pay_within: 3d}
steps:
  - {type: function, call: steps.py:reserve, output_key: order}
  - name: payment
    type: wait
    signal: paid
    duration: ${state.pay_within}
    output_type: int # the cents that were paid
    default: 0
  - name: settle
    type: branch
    select: input >= state.order.cents
    cases:
      true:
        type: function
        call: steps.py:ship
        needs_approval:
          expires: 1d
          on_denied: {type: function, call: steps.py:refund}
      false: {type: function, call: steps.py:cancel}
