#include <wick/optim.h>

#include "tools/conformance/call_table.h"

namespace wick::conformance {

Calls modules_calls() {
  return {
      {"optim_rmsprop",
       [](In a) {
         return train<optim::RMSprop>(
             a, optim::RMSpropOptions{a.real("lr"), a.real("alpha"), a.real("eps"), a.real("weight_decay"),
                                      a.real("momentum"), a.flag("centered")});
       }},
      {"optim_adagrad",
       [](In a) {
         return train<optim::Adagrad>(a, optim::AdagradOptions{a.real("lr"), a.real("lr_decay"), a.real("weight_decay"),
                                                               a.real("initial_accumulator_value"), a.real("eps")});
       }},
  };
}

}  // namespace wick::conformance
