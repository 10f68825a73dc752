add_test(NAME cpu_kernels_are_sealed
         COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=${wick_cpu_kernel_objects}" "-DSANITIZE=${WICK_SANITIZE}"
                 -P ${CMAKE_CURRENT_LIST_DIR}/sealed_test.cmake)
