# It downloads tokenizers, and needs a Python3_EXECUTABLE that has transformers 5.
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
add_test(NAME "io: published tokenizers"
         COMMAND Python3::Interpreter -B "${CMAKE_CURRENT_SOURCE_DIR}/published_test.py" $<TARGET_FILE:io_tests>)
set_tests_properties("io: published tokenizers" PROPERTIES LABELS download TIMEOUT 900)
